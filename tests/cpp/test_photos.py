"""Preparing photos and reading the signature in C++, against Python."""

import numpy as np
import pytest
from PIL import Image

from tests.bundle.editing import editing
from tests.cpp.test_engine import for_the_double
from trt_pipeline import infer, open_bundle, write_package
from trt_pipeline.cli.run import DEMO_RECIPE

pytestmark = pytest.mark.slow
SAMPLES = DEMO_RECIPE.with_name("samples")


@pytest.mark.parametrize(
    "steps",
    [
        {"antialias": False},
        {"antialias": True, "anchor": "top_left", "pad_normalised": True, "mean": [0.1, 0.2, 0.3]},
        {"antialias": True, "resize": "crop", "crop_fraction": 0.875, "interpolation": "bicubic"},
        {"antialias": True, "resize": "crop", "crop_rounding": "down", "interpolation": "lanczos", "layout": "nhwc"},
        {"antialias": True, "resize": "stretch", "interpolation": "nearest", "channel_order": "bgr"},
        {"antialias": False, "resize": "line", "channel_order": "grey", "mean": [0.5], "std": [1]},
    ],
)
def test_a_photo_is_prepared_as_in_python(programs, demo, tmp_path, steps):
    with editing(demo) as manifest:
        manifest["preprocessing"]["images"] |= steps
    plan = open_bundle(demo).manifest.preprocessing["images"]
    shape = (1, 32, 32, 3) if plan.layout == "nhwc" else (1, len(plan.mean), 32, 48)
    for size in ((101, 67), (23, 58)):
        np.save(tmp_path / "rgb.npy", rgb := np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
        raw = programs.run(
            "probe", "prepare", demo, tmp_path / "rgb.npy", f"images={','.join(map(str, shape))}", text=False
        )
        errors = 255 * abs(np.frombuffer(raw.stdout, np.float32) - plan.apply(Image.fromarray(rgb), shape)[0].ravel())
        assert errors.max() < 1.01 and errors.mean() < 0.05


def test_the_example_names_a_photos_boxes_from_a_package(programs, demo, tmp_path):
    """The double answers with the golden outputs of one sample, whose inputs it must be given."""
    [photo] = next(
        [SAMPLES / name for name in case.samples]
        for case in open_bundle(demo).manifest.golden
        if len(case.samples) == 1
    )
    expected = infer(demo, photo, cpu=True)[0]["detections"]
    package = write_package(for_the_double(demo), tmp_path / "package").path
    Image.open(photo).convert("RGB").save(tmp_path / "photo.ppm")
    with (tmp_path / "photo.ppm").open("rb") as stdin:
        lines = programs.run("photo_to_boxes", package, stdin=stdin, DOUBLE_BUNDLE=demo, DOUBLE_MODE="near").stdout
    rows = [line.split("\t") for line in lines.splitlines()]
    assert expected and [row[0] for row in rows] == [one["name"] for one in expected]
    np.testing.assert_allclose(np.float32([row[2:] for row in rows]), [one["box"] for one in expected], atol=0.5)
    assert "is a package" in programs.run("self_test", package, expect=2, DOUBLE_BUNDLE=demo).stderr
    with photo.open("rb") as stdin:
        assert "not a binary PPM" in programs.run("photo_to_boxes", package, stdin=stdin, expect=2).stderr


def test_the_tokenizer_and_the_vocabulary_are_read(programs, demo):
    with editing(demo) as manifest:
        manifest["tokenization"] = {"tokenizer": "t.json", "inputs": {"x": "ids"}, "max_length": 9, "pad_id": 3}
        manifest["tokenization"] |= {"end_id": 2, "padding_side": "left", "lowercase": True}
        manifest["signature"]["outputs"]["detection_boxes"]["settings"] = {"vocabulary": ["", "é", " "]}
    assert programs.probe("text", demo) == "t.json 9 3 2 left 1 x=ids||é| "
