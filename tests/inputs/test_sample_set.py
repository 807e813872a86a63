import re

import numpy as np
import pytest
from PIL import Image

from tests.graphs import parse
from tests.samples import samples_for
from trt_pipeline.errors import InputError
from trt_pipeline.inputs.cases import all_cases, corner_cases
from trt_pipeline.shapes import ShapeRange


def sample_set(inputs, **options):
    return samples_for(parse(f"g ({inputs}) => (float y) {{ y = Identity(x) }}"), **options)


@pytest.fixture
def from_arrays(tmp_path):
    def load(inputs, options=None, **arrays):
        np.savez(tmp_path / "in.npz", **arrays)
        return sample_set(inputs, npz=tmp_path / "in.npz", **options or {})

    return load


def test_every_slot_gets_a_different_image_even_when_there_are_too_few(tmp_path):
    for seed in range(2):
        Image.fromarray(np.random.default_rng(seed).integers(0, 255, (16, 16, 3), np.uint8)).save(
            tmp_path / f"{seed}.png"
        )
    samples = sample_set("float[B,3,16,16] x, float[B,2] scale", images=tmp_path)
    batch = samples.batch({"x": (9, 3, 16, 16), "scale": (9, 2)}, start=1)
    assert len({slot.tobytes() for slot in batch["x"]}) == 9
    assert samples.labels(1, 3) == ["1.png", "0.png", "1.png (view 1)"]
    assert '"scale" had no samples' in samples.caveats(9)[0]


def test_arrays_are_cut_or_repeated_along_dynamic_axes(from_arrays):
    samples = from_arrays("int64[B,L] x", x=np.array([[1, 2, 3], [4, 5, 6]], np.int32))
    assert samples.batch({"x": (1, 2)}, start=1)["x"].tolist() == [[4, 5]]
    assert samples.batch({"x": (2, 4)}, start=0)["x"].tolist() == [[1, 2, 3, 1], [4, 5, 6, 4]]
    assert samples.batch({"x": (1, 2)}, start=0)["x"].dtype == np.int64
    assert samples.caveats(2) == []
    assert "some repeat" in samples.caveats(3)[0]


def test_inputs_without_a_batch_axis(from_arrays):
    samples = from_arrays("float[B,1] x, float[3] k, float t", x=[[1.0], [2.0]], k=[7.0, 8.0, 9.0], t=[0.25, 0.5])
    batch = samples.batch({"x": (1, 1), "k": (3,), "t": ()}, start=1)
    assert {name: values.tolist() for name, values in batch.items()} == {"x": [[2]], "k": [7, 8, 9], "t": 0.5}


@pytest.mark.parametrize(
    ("inputs", "arrays", "message"),
    [
        ("float[B,3,8] x", {"x": np.zeros((2, 8, 3))}, "has shape [2,8,3], but the model takes [-1,3,8]"),
        ("float[B,1] x, float[B,1] k", {"x": np.zeros((4, 1)), "k": np.zeros((3, 1))}, '"x" has 4, "k" has 3'),
        ("float[B,3] x", {"x": np.zeros((0, 3))}, "has shape [0,3]"),
        ("float[B,3] x", {"input": np.zeros((2, 3))}, 'no array for input "x"; it has "input"'),
        ("int32[B,1] x", {"x": np.array([[2**40]])}, "cannot safely become the int32"),
        ("int64[B,1] x", {"x": np.array([[0.5]])}, "cannot safely become the int64"),
        ("float[B,1] x", {"x": np.array([[1e300]])}, "cannot safely become the float32"),
        ("float[B,1] x", {"x": np.array([[255]], np.uint8)}, "is uint8"),
        ("float[B,1] x", {"x": np.array([[{}]], object)}, "no Python objects"),
    ],
)
def test_wrong_arrays(from_arrays, inputs, arrays, message):
    with pytest.raises(InputError, match=re.escape(message)):
        from_arrays(inputs, **arrays)


def test_cases_cover_every_corner_and_every_sample(from_arrays):
    samples = from_arrays("float[B,1] x", x=np.arange(20.0).reshape(20, 1))
    profiles = [
        {"x": ShapeRange(min=(1, 1), opt=(2, 1), max=(4, 1))},
        {"x": ShapeRange(min=(5, 1), opt=(5, 1), max=(6, 1))},
    ]
    cases = all_cases(corner_cases(profiles, {"x": 0}), samples)
    assert [(case.profile, case.slots) for case in cases] == [(0, 2), (0, 1), (0, 4), (1, 5), (1, 6), (0, 2)]
    assert {value for case in cases for value in case.feeds(samples)["x"].ravel()} == set(range(20))


def test_a_limit_spreads_over_the_samples_and_says_so(from_arrays):
    samples = from_arrays("float[B,1] x", {"limit": 2}, x=np.arange(10.0).reshape(10, 1))
    assert samples.batch({"x": (2, 1)}, 0)["x"].ravel().tolist() == [0, 5]
    assert "only 2 of the 10" in samples.caveats(2)[0]


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (np.full((2, 3, 4, 4), 51, np.uint8), {}),
        (np.full((2, 9, 9, 3), 51, np.uint8), {"scale": "1/255"}),
        (np.full((2, 3, 4, 4), 51, np.float32), {"scale": "1/255"}),
        (np.full((2, 3, 4, 4), 0.2, np.float32), {}),
    ],
)
def test_arrays_are_normalised_as_the_recipe_says(from_arrays, array, options):
    samples = from_arrays(
        "float[B,3,4,4] x, float[B,1] k", {"mean": [0, 0.1, 0.2], "std": 0.5, **options}, x=array, k=[[7]]
    )
    batch = samples.batch({"x": (2, 3, 4, 4), "k": (2, 1)}, 0)
    assert batch["x"][1, :, 2, 2] == pytest.approx([0.4, 0.2, 0], abs=1e-6)
    assert (batch["x"].dtype, batch["k"].tolist()) == (np.float32, [[7], [7]])


def test_a_table_is_normalised_by_column(from_arrays):
    samples = from_arrays("float[B,2] x", {"mean": [1, 10], "std": [1, 5]}, x=[[2.0, 20.0]])
    assert samples.batch({"x": (1, 2)}, 0)["x"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("inputs", "arrays", "message"),
    [
        ("float[B,3,4,4] x", {"x": np.full((1, 3, 4, 4), 255.0)}, "runs to 255, but mean and std are for values from"),
        ("float[B,3] x, float[B,3] k", {"x": np.ones((1, 3)), "k": np.ones((1, 3))}, "cannot tell which"),
        ("uint8[B,3,4,4] x", {"x": np.ones((1, 3, 4, 4), np.uint8)}, "is uint8, which cannot hold"),
    ],
)
def test_normalisation_that_cannot_be_meant(from_arrays, inputs, arrays, message):
    with pytest.raises(InputError, match=message):
        from_arrays(inputs, {"mean": "imagenet"}, **arrays)


def test_images_and_arrays_must_pair_up(tmp_path, from_arrays):
    for name in ("a.png", "b.png"):
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    with pytest.raises(InputError, match=r"has 2, .*in\.npz has 3"):
        from_arrays("float[B,3,4,4] x, float[B,1] k", {"images": tmp_path}, k=np.ones((3, 1)))


def test_the_images_figures_are_not_for_the_arrays_beside_them(tmp_path, from_arrays):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    options = {"images": tmp_path, "mean": "imagenet"}
    samples = from_arrays("float[B,3,4,4] x, float[B,1,4,4] depth", options, depth=np.full((1, 1, 4, 4), 7))
    batch = samples.batch({"x": (1, 3, 4, 4), "depth": (1, 1, 4, 4)}, 0)
    assert (batch["x"][0, 0, 0, 0], batch["depth"].mean()) == pytest.approx((-0.485, 7))
