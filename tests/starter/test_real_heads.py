"""`init` and then `run` on real exports."""

import json

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from tests.command import trt_pipeline
from tests.graphs import run
from trt_pipeline import open_bundle
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.inputs.image.files import list_images, read_image
from trt_pipeline.ops.nms.candidates import to_corners
from trt_pipeline.tasks.detection.detections import split_by_image

pytestmark = pytest.mark.slow


def init_and_run(model, samples, folder, *arguments):
    trt_pipeline("init", model, "--samples", samples, "-o", folder / "recipe.yaml")
    trt_pipeline("run", folder / "recipe.yaml", "-o", folder / "out", *arguments)
    bundle = open_bundle(folder / "out")
    assert "\nprecision: fp16" in (folder / "recipe.yaml").read_text()
    assert bundle.engine.inputs[0].shape[0] == -1
    return bundle


def detect(bundle, images):
    outputs = run(load_model(bundle.path / "graphs" / "surgery.onnx"), images=np.float32(images))
    return split_by_image(outputs, bundle.manifest.check.criteria.detections)


@pytest.mark.parametrize(
    ("name", "extras"),
    [("yolo11n-seg", ["masks"]), ("yolo11n-pose", ["keypoints"]), ("yolo11n-obb", ["angles"]), ("yolo26n", [])],
)
def test_every_kind_of_head(name, extras, test_data, tmp_path):
    data = test_data / "heads"
    # These seeded networks amplify rounding, and the search for FP32 nodes takes a minute each, so one does it.
    arguments = ["--set", "precision=fp32"] if extras else []
    bundle = init_and_run(data / f"{name}.onnx", data / "pixels.npz", tmp_path, *arguments)
    assert extras or bundle.manifest.precision.weight_coverage > 0.5
    assert list(bundle.manifest.check.criteria.detections.extras) == extras
    expected = np.load(data / f"{name}.expected.npz")
    for slot, found in enumerate(detect(bundle, np.load(data / "pixels.npz")["images"] / 255)):
        np.testing.assert_allclose(found.scores, expected[f"scores{slot}"], rtol=0, atol=1e-4)
        # Some scores are 2e-6 apart, and ONNX Runtime orders those otherwise than PyTorch, so rows go by their box.
        wanted = np.column_stack([expected[f"boxes{slot}"], expected[f"classes{slot}"]])
        got = np.column_stack([found.boxes, found.classes])
        rows, partners = linear_sum_assignment(np.abs(got[:, None] - wanted).max(axis=2))
        np.testing.assert_allclose(got[rows], wanted[partners], rtol=0, atol=0.05)


def test_yolov5n_with_an_nms_of_its_own(test_data, tmp_path):
    """For its first image, with class offsets, and halving the boxes afterwards."""
    data = test_data / "yolov5n"
    model = load_model(data / "yolov5n_static.onnx")
    g = Builder(model, "own")
    rows = g.op("Gather", g.wrap(model.graph.outputs[0]), g.ints(0))
    boxes, scores = to_corners(g, rows[:, :4]), rows[:, 5:] * rows[:, 4:5]
    best = g.reduce("Max", scores, 1, keepdims=True)
    labels = g.op("ArgMax", scores, dtype=np.int64, axis=1).astype(np.float32)
    limits = g.ints([100]), g.constant([0.45], np.float32), g.constant([0.25], np.float32)
    offered = g.unsqueeze(boxes + labels * 7680, 0), g.reshape(best, [1, 1, -1])
    kept = g.op("Gather", g.op("NonMaxSuppression", *offered, *limits, dtype=np.int64), g.ints(2), axis=1)
    model.graph.outputs = [g.output(g.op("Gather", g.concat([boxes / 2, best, labels], 1), kept), "y", ["rows", 6])]
    model.tidy()
    save_model(model, tmp_path / "model.onnx")

    bundle = init_and_run(tmp_path / "model.onnx", data / "photos", tmp_path, "--set", "batch={min: 1, opt: 2, max: 2}")
    expected, paths = json.loads((data / "expected.json").read_text()), list_images(data / "photos")
    images = np.stack([np.asarray(read_image(path)).transpose(2, 0, 1) for path in paths]) / 255
    for path, found in zip(paths, detect(bundle, images), strict=True):
        assert found.classes.tolist() == [entry["class"] for entry in expected[path.name]]
        wanted = np.reshape([entry["box"] for entry in expected[path.name]], (-1, 4))
        np.testing.assert_allclose(found.boxes * 2, wanted, rtol=0, atol=0.01)
