import pytest
from pydantic import ValidationError

from tests.graphs import parse
from tests.surgery.passes import edit, ints, noise
from trt_pipeline.errors import InputError

POOL = """g (float[1,3,8,8] x) => (float[1,3,4,4] y) <float[1,3,8,8] t>
    { t = Relu(x) y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(t) }"""
BAKED = "g (float[1,4] x) => (float[1,2,2] y) { [fold] y = Reshape(x, s) }"


def test_frees_axes_and_derives_the_outputs_again():
    edited = edit(parse(POOL), {"set_input_shapes": {"x": [-1, 3, -1, -1]}})
    assert edited.signature == ["x float32 [-1,3,-1,-1]", "y float32 [-1,3,-1,-1]"]
    assert edited.run(x=noise(2, 3, 6, 10))["y"].shape == (2, 3, 3, 5)


def test_fixes_other_sizes():
    assert (
        edit(parse(POOL), {"set_input_shapes": {"shapes": {"x": [2, 3, 16, 4]}}}).signature[1] == "y float32 [2,3,8,2]"
    )


def test_only_axes_of_the_batchs_size_share_its_name():
    model = parse("g (float[1,2] a, float[1,2] b, float[5,2] c) => (float[7,2] y) { y = Concat<axis=0>(a, b, c) }")
    edited = edit(model, {"set_input_shapes": {"a": [-1, 2], "b": [-1, "width"], "c": [-1, 2]}})
    assert [tensor.shape for tensor in edited.model.graph.inputs] == [["batch", 2], ["batch", "width"], ["c_0", 2]]


def test_points_out_a_baked_size():
    (note,) = edit(parse(BAKED, s=ints(1, 2, 2)), {"set_input_shapes": {"x": [-1, 4]}}).record.notes
    assert 'node "fold" has the shape [1,2,2] baked in' in note
    assert "dynamic_batch" in note


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": [3, 4]}, r'node "fold" .* would now be given \[3,4\]'),
        ({"x": [1, 4, 1]}, "needs 2 sizes"),
        ({"X": [1, 4]}, 'no input "X"'),
    ],
)
def test_refuses(shapes, message):
    with pytest.raises(InputError, match=message):
        edit(parse(BAKED, s=ints(1, 2, 2)), {"set_input_shapes": shapes})


@pytest.mark.parametrize("size", [0, -2, 1.5, ""])
def test_refuses_what_is_not_a_size(size):
    with pytest.raises(ValidationError):
        edit(parse(POOL), {"set_input_shapes": {"x": [size, 3, 8, 8]}})
