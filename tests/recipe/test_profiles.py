import re

import pytest
import yaml

from trt_pipeline.errors import InputError
from trt_pipeline.recipe.profiles import BatchRange, resolve_profiles
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.shapes import ShapeRange

BATCH = BatchRange(min=1, opt=4, max=8)
SIZES = ShapeRange(min=(1, 32), opt=(2, 64), max=(4, 128))


def inputs(**shapes):
    return {
        name: InputMeaning(dtype="float32", shape=shape, batch_axis=1 if name == "state" else 0 if shape else None)
        for name, shape in shapes.items()
    }


def test_each_input_takes_the_long_form_or_the_batch_or_its_fixed_shape():
    (profile,) = resolve_profiles(inputs(a=(-1, -1), b=(-1, 3), c=(2,), d=(), state=(2, -1, 9)), BATCH, [{"a": SIZES}])
    assert {name: (bounds.min, bounds.max) for name, bounds in profile.items()} == {
        "a": ((1, 32), (4, 128)),
        "b": ((1, 3), (8, 3)),
        "c": ((2,), (2,)),
        "d": ((), ()),
        "state": ((2, 1, 9), (2, 8, 9)),
    }


def test_a_fixed_model_needs_no_range_and_accepts_its_own_batch():
    fixed = inputs(x=(1, 3))
    assert resolve_profiles(fixed, None, []) == resolve_profiles(fixed, BatchRange.model_validate(1), [])


@pytest.mark.parametrize("batch", [None, BatchRange(min=2, opt=2, max=3)])
def test_the_example_of_a_missing_range_is_enough_as_it_stands(batch):
    model = inputs(audio=(-1, 80), **{"ids:0": (-1, -1), "mask": (-1, -1), "image": (-1, 3, -1, -1)})
    with pytest.raises(InputError) as raised:
        resolve_profiles(model, batch, [])
    example = yaml.safe_load(str(raised.value).partition("\n")[2])
    written = {name: ShapeRange(**points) for name, points in example["profiles"].items()}
    (profile,) = resolve_profiles(model, batch or BatchRange(**example["batch"]), [written])
    assert len({(bounds.min[0], bounds.opt[0], bounds.max[0]) for bounds in profile.values()}) == 1


@pytest.mark.parametrize(
    ("shape", "batch", "written", "message"),
    [
        ((-1, 3), None, [], "batch: {min: 1, opt: 4, max: 8}"),
        ((-1, -1), BATCH, [], 'axis 1 of input "x" [-1,-1] is dynamic and has no range'),
        ((1, 3), BATCH, [], '"dynamic_batch"'),
        ((1, -1), None, [{"x": SIZES}], '"dynamic_batch"'),
        ((-1, 64), None, [{"x": SIZES}], "Keep axis 1 at 64"),
        ((-1, -1, 3), None, [{"x": SIZES}], "Give all 3 axes"),
        ((-1, -1), None, [{"xx": SIZES}], 'no input "xx". Did you mean "x"?'),
    ],
)
def test_mistakes(shape, batch, written, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve_profiles(inputs(x=shape), batch, written)
