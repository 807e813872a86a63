import numpy as np
import pytest

from tests.graphs import parse, run
from tests.precision.lowering import W, X
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.precision import prefix
from trt_pipeline.precision.prefix import Prefix

GRAPH = """g (float[4,32] x) => (float[4,32] early, float[4,32] y, int64[2] count) {
    [first] a = MatMul(x, w)  [side] early = Relu(a)  [second] b = MatMul(a, w)  [third] c = Tanh(b)
    [sum] y = Add(c, a)
    [where] found = NonZero(c)  [size] count = Shape(found) }"""


@pytest.fixture
def model():
    infer_shapes(graph := parse(GRAPH, w=W))
    return graph


@pytest.mark.parametrize("room", [0, 1 << 20])
def test_it_gives_just_what_the_changed_nodes_cannot_change(model, monkeypatch, room):
    monkeypatch.setattr(prefix, "_MOST_BYTES", room)
    known, early = Prefix(model, {"x": X}, 1), run(model, x=X)["early"]
    assert known.before(["first"]) == {}
    assert known.before(["second"]).keys() == {"a", "early"}
    late = known.before(["third"])
    assert late.keys() == {"a", "b", "early"}  # not `count`, a shape that follows from values
    np.testing.assert_allclose(late["b"], X @ W @ W, atol=1e-5)
    np.testing.assert_allclose(late["early"], early, atol=1e-6)


def test_it_goes_on_from_the_tensors_that_it_has(model):
    known = Prefix(model, {"x": X}, 1)
    known.before(["second"])["a"][:] = 0
    assert not known.before(["third"])["b"].any()
