"""Bundles that take uint8 frames and give masks, keypoints or angles, in the C++ example and in Triton."""

import numpy as np
import pytest

from tests.cpp.test_engine import for_the_double
from tests.gpu.bundles import make_bundle
from tests.surgery.test_nms_extras import HEADS, SMALL
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.reader import open_bundle
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.graph.io import save_model
from trt_pipeline.handover.triton import write_triton_model
from trt_pipeline.shapes import format_shape

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["v8 masks", "keypoints", "angles"])
def head(request, tmp_path_factory):
    make, kind, shape = HEADS[request.param]
    folder = tmp_path_factory.mktemp(kind)
    save_model(make(), folder / "head.onnx")
    recipe = {
        "source": {"onnx": "head.onnx"},
        "batch": {"min": 1, "opt": 2, "max": 2},
        "samples": {"images": str(DEMO_RECIPE.with_name("samples"))},
        "surgery": ["yolo_split", {"nms": SMALL}, {"resize_input": {"frame": [60, 80], "channel_order": "bgr"}}],
    }
    return open_bundle(for_the_double(make_bundle(folder, **recipe, profiles=[]))), kind, shape


@pytest.fixture
def frame_to_boxes(programs, tmp_path):
    def run(bundle, raw, expect=0):
        (tmp_path / "raw").write_bytes(raw)
        with (tmp_path / "raw").open("rb") as stdin:
            return programs.run("frame_to_boxes", bundle, stdin=stdin, expect=expect, DOUBLE_BUNDLE=bundle)

    return run


def test_the_example_prints_each_frames_objects(head, frame_to_boxes):
    bundle, kind, shape = head
    feeds, expected = read_case(bundle, next(case for case in bundle.manifest.golden if case.name == "profile0-min"))
    count = expected["num_detections"].item()
    lines = frame_to_boxes(bundle.path, feeds["images"].tobytes() * 3).stdout.splitlines()
    rows = [line.split("\t") for line in lines]
    assert count and [row[0] for row in rows] == [frame for frame in "012" for _ in range(count)]
    boxes, extras = [row[3:7] for row in rows[-count:]], [row[7].split()[1] for row in rows[-count:]]
    np.testing.assert_allclose(np.float32(boxes), expected["detection_boxes"][0, :count], rtol=1e-5)
    if kind == "angles":
        np.testing.assert_allclose(np.float32(extras), expected["detection_angles"][0, :count], rtol=1e-5)
    else:
        assert set(extras) == {format_shape(shape)}
    assert "ends inside a frame" in frame_to_boxes(bundle.path, b"short", expect=2).stderr


def test_the_example_refuses_a_bundle_that_takes_no_frames(demo, frame_to_boxes):
    assert "does not take frames" in frame_to_boxes(demo, b"", expect=2).stderr


def test_the_self_test_passes(head, programs):
    assert "matches" in programs.run("self_test", head[0].path, DOUBLE_BUNDLE=head[0].path).stdout


def test_triton_batches_frames_and_what_rides_along(head, tmp_path):
    bundle, kind, shape = head
    config = " ".join((write_triton_model([bundle.path], tmp_path).path / "config.pbtxt").read_text().split())
    assert "max_batch_size: 2" in config and "data_type: TYPE_UINT8 dims: [60, 80, 3]" in config
    assert f'name: "detection_{kind}" data_type: TYPE_FP32 dims: {[35, *shape]}' in config
