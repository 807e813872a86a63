"""TensorRT's own reading of a graph, against the oracle's."""

import ml_dtypes
import numpy as np
import pytest

from tests.graphs import write
from trt_pipeline.engine import backends
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.engine.parsed import ObservedShapes, observe, require_same_reading
from trt_pipeline.errors import InputError
from trt_pipeline.shapes import ShapeRange, TensorSpec

pytestmark = pytest.mark.skipif(not backends.find_backend("rtx"), reason="TensorRT-RTX is not installed")

#: Stacks a row for each round, and stops after `steps` of the `most`. The mean hides the rows from the output's shape.
LOOP = """g (float[B,8] x) => (float[B,8] y) {{
    {most}
    [repeat] last, rows = Loop(most, yes, x) <body = b (int64 i, bool c, float[B,8] h) => (bool more, float[B,8] next,
                                                                                       float[B,8] row) {{
        done = Add(i, one)
        more = Less(done, steps)
        next = Tanh(h)
        row = Identity(next) }}>
    y = {result} }}"""
FIXED = "most = Constant<value = int64 {20}>()"
BY_BATCH = "size = Shape(x) most = Gather(size, zero)"
MEAN = "ReduceMean<axes=[0], keepdims=0>(rows)"


def build(folder, text, shape, **weights):
    graph = write(folder / "m.onnx", text, **weights)
    profile = {"x": ShapeRange(min=(1, *shape[1:]), opt=shape, max=shape)}
    observed = observe(graph, [{"x": np.ones(shape, np.float32)}])
    return build_engine(graph, folder, backends.find_backend("rtx"), [profile], BuildOptions(), observed=observed)


def build_loop(folder, most, result, steps):
    constants = {"yes": np.array(True), "zero": np.array(0), "one": np.array(1), "steps": np.array(steps)}
    return build(folder, LOOP.format(most=most, result=result), (7, 8), **constants)


@pytest.mark.parametrize(("most", "rows"), [(FIXED, 20), (BY_BATCH, 7)], ids=["fixed", "dynamic"])
def test_a_loop_that_stops_early_is_not_padded_in_silence(tmp_path, most, rows):
    expected = rf'"rows", from node "repeat" \(Loop\), is \[{rows},7,8\] in TensorRT and \[5,7,8\] in the model'
    with pytest.raises(InputError, match=expected):
        build_loop(tmp_path, most, MEAN, steps=5)


@pytest.mark.parametrize(("result", "steps"), [(MEAN, 20), ("Neg(last)", 5)], ids=["runs to its end", "rows unused"])
def test_a_loop_whose_padding_cannot_matter_builds(tmp_path, result, steps):
    assert str(build_loop(tmp_path, FIXED, result, steps).outputs[0]) == "y float32 [-1,8]"


def test_a_pool_with_a_window_that_starts_in_the_padding_is_noticed(tmp_path):
    text = """g (float[B,1,2,2] x) => (float[B,1,1,1] y) {
        p = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)
        y = GlobalAveragePool(p) }"""
    with pytest.raises(InputError, match=r"is \[2,1,2,2\] in TensorRT and \[2,1,1,1\] in the model"):
        build(tmp_path, text, (2, 1, 2, 2))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_a_type_with_no_shape_operator_is_seen_through_its_dequantised_twin(tmp_path, dtype):
    text = "g (float[B] x) => (float[B] y) { q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero) }"
    graph = write(tmp_path / "m.onnx", text, 21, scale=np.float32(1), zero=np.zeros((), dtype))
    [observed] = observe(graph, [{"x": np.ones(4, np.float32)}])
    assert list(map(str, observed.tensors)) == ["x float32 [4]", "y float32 [4]"]


def test_an_old_opset_can_be_observed(tmp_path):
    graph = write(tmp_path / "m.onnx", "g (float[B] x) => (float[B] y) { y = Neg(x) }", 9)
    [observed] = observe(graph, [{"x": np.ones(3, np.float32)}])
    assert list(map(str, observed.tensors)) == ["x float32 [3]", "y float32 [3]"]


@pytest.mark.parametrize(
    ("ours", "theirs", "same"),
    [("int64", "int32", False), ("float32", "float16", False), ("uint8", "int32", True), ("float64", "float32", True)],
)
def test_a_type_may_only_change_where_nothing_unchecked_is_lost(ours, theirs, same):
    observed = ObservedShapes(inputs={}, tensors=[TensorSpec(name="t", dtype=ours, shape=(3,))], labels={"t": '"t"'})
    parsed = [TensorSpec(name="t", dtype=theirs, shape=(-1,))]
    if same:
        require_same_reading(observed, parsed)
    else:
        with pytest.raises(InputError, match=f'"t" is {theirs} in TensorRT and {ours} in the model'):
            require_same_reading(observed, parsed)
