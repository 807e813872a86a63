import ml_dtypes
import numpy as np
import pytest

from tests.graphs import parse, run
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.proto import to_proto
from trt_pipeline.ops.layer_norm import fused_layer_norm
from trt_pipeline.oracle.session import OracleError, Session


def test_a_narrow_plugin_node_runs_with_fp32_statistics_and_the_model_is_left_alone():
    model = parse("g (float16[1,2] x) => (float16[1,2] y) { y = Identity(x) }")
    infer_shapes(model)
    g = Builder(model, "norm")
    g.replace(model.tensor("y"), fused_layer_norm(g, g.wrap(model.tensor("x")), g.constant([1, 1], np.float16)))
    model.tidy()
    before = to_proto(model)
    y = run(model, x=np.array([[-3000, 3000]], np.float16))["y"]
    assert (y.dtype, y.tolist()) == (np.float16, [[-1, 1]])
    assert to_proto(model) == before


def test_a_relu_before_an_fp8_node_is_not_optimised_away():
    model = parse(
        "g (float[2] x) => (float[2] y) { r = Relu(x)  q = QuantizeLinear(r, s, z)  y = DequantizeLinear(q, s, z) }",
        19,
        s=np.float32(1),
        z=np.array(0, ml_dtypes.float8_e4m3fn),
    )
    assert run(model, x=np.array([-2, 2], np.float32))["y"].tolist() == [0, 2]


def test_failures_are_input_errors_without_cpp_locations():
    session = Session(parse("g (float[N] x) => (float[2] y) { [fold] y = Reshape(x, s) }", s=np.array([2])))
    with pytest.raises(OracleError, match='no value was given for input "x"'):
        session.run({})
    with pytest.raises(OracleError, match="fold") as caught:
        session.run({"x": np.zeros(3, np.float32)})
    assert ".h:" not in str(caught.value)
