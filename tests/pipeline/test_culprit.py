from functools import partial

import numpy as np
import onnx
import pytest

from tests.gpu.bundles import make_bundle
from tests.graphs import parse_proto
from tests.surgery.passes import rtx
from trt_pipeline import InputError
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.engine.transcript import BuildFailed
from trt_pipeline.pipeline.culprit import with_culprit
from trt_pipeline.shapes import ShapeRange

pytest.importorskip("tensorrt_rtx")
#: No limit of ours foresees that the state's length follows the round.
SHRINKING = """g (float[2,8] x) => (float[2,?] y) {
    [before] a = Relu(x) [also] b = Neg(a)
    [culprit] c = Loop<body = body (int64 i, bool go, float[2,?] s) => (bool on, float[2,?] t) {
        on = Identity(go) t = Slice(s, one, far, one) }>(rounds, yes, b)
    [after] d = Tanh(c) [last] y = Neg(d) }"""


def test_a_failed_build_names_its_node_and_a_cure(tmp_path):
    weights = {"one": np.int64([1]), "far": np.int64([99]), "rounds": np.int64(3), "yes": np.bool_(True)}
    with pytest.raises(InputError, match=r'up to node "culprit" \(Loop\).*keeps its shape\.\nTensorRT could not build'):
        make_bundle(tmp_path, SHRINKING, weights)


def test_a_crash_of_the_builder_names_its_node(tmp_path):
    """`run` would refuse this node before it built anything."""
    proto = parse_proto("""g (float[B,L,32] x) => (float[B,L,32] y) {
        a = Relu(x) b = Neg(a) [heads] c = com.microsoft.MultiHeadAttention<num_heads=4>(b, b, b) y = Tanh(c) }""")
    proto.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(proto, graph := tmp_path / "model.onnx")
    profiles = [{"x": ShapeRange(min=(1, 2, 32), opt=(2, 8, 32), max=(4, 16, 32))}]
    build = partial(build_engine, backend=rtx(), profiles=profiles, options=BuildOptions())
    with pytest.raises(BuildFailed, match="crashed") as failure:
        build(graph, tmp_path / "out")
    assert 'up to node "heads" (MultiHeadAttention)' in str(with_culprit(failure.value, graph, build))
