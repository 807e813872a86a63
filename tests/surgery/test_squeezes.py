import numpy as np
import pytest

from tests.graphs import assert_valid, parse, run
from tests.surgery.passes import ints, noise
from trt_pipeline.graph.lookups import specs
from trt_pipeline.surgery.squeezes import name_squeezed_axes

BODIES = {
    "pooled": "p = GlobalAveragePool(x) y = Squeeze(p)",
    "inner": "p = GlobalAveragePool(x) s = Squeeze(p) y = Softmax<axis=1>(s)",
    "computed shape": "m = ReduceMax<axes=[2,3]>(x) a = Shape(m) b = Abs(a) r = Reshape(m, b) y = Squeeze(r)",
    "nothing to remove": "m = ReduceMax<axes=[2,3], keepdims=0>(x) y = Squeeze(m)",
}


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("form", BODIES)
def test_a_batch_of_one_keeps_its_axis(form, opset):
    original = parse(f"g (float[N,4,3,3] x) => (float[?,?] y) {{ {BODIES[form]} }}", opset)
    model, x = original.copy(), noise(3, 4, 3, 3)
    assert len(name_squeezed_axes(model)) == 1
    assert_valid(model)
    assert len(specs(model.graph.outputs)[0].shape) == 2
    np.testing.assert_array_equal(run(model, x=x[:1])["y"], run(original, x=x)["y"][:1], strict=True)


def test_corrects_a_rank_that_was_recorded_at_a_batch_of_one():
    model = parse(f"g (float[N,4,3,3] x) => (float[4] y) {{ {BODIES['pooled']} }}")
    name_squeezed_axes(model)
    assert specs(model.graph.outputs)[0].shape == (-1, 4)


def test_leaves_fixed_shapes_and_named_axes_alone():
    assert not name_squeezed_axes(parse("g (float[1,4,1] x) => (float[4] y) { y = Squeeze(x) }"))
    assert not name_squeezed_axes(parse("g (float[N,4,1] x) => (float[N,4] y) { y = Squeeze(x, a) }", a=ints(2)))
