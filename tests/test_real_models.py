"""The recipes in `configs/` on trained models."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.graphs import run as run_graph
from trt_pipeline import run
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.tasks.detection.detections import split_by_image

CONFIGS = Path(__file__).parents[1] / "configs"
pytestmark = pytest.mark.slow


def assert_expected_detections(bundle, graph, data, pixels, score):
    expected = json.loads((data / "expected.json").read_text())
    case = bundle.manifest.golden[0]
    assert case.samples == sorted(expected), "all four photos in one batch"
    outputs = run_graph(load_model(bundle.path / "graphs" / f"{graph}.onnx"), **read_case(bundle, case)[0])
    for name, found in zip(
        case.samples, split_by_image(outputs, bundle.manifest.check.criteria.detections), strict=True
    ):
        assert found.classes.tolist() == [entry["class"] for entry in expected[name]]
        np.testing.assert_allclose(found.scores, [entry["score"] for entry in expected[name]], rtol=0, atol=score)
        boxes = np.reshape([entry["box"] for entry in expected[name]], (-1, 4))
        np.testing.assert_allclose(found.boxes, boxes, rtol=0, atol=pixels)


def test_yolov5n(test_data, tmp_path):
    data = test_data / "yolov5n"
    overrides = [f"source.onnx={data / 'yolov5n.onnx'}", f"samples.images={data / 'photos'}"]
    bundle = run(CONFIGS / "yolov5.yaml", tmp_path / "out", overrides=overrides)
    assert_expected_detections(bundle, "surgery", data, pixels=0.01, score=1e-4)
    assert_expected_detections(bundle, "precision", data, pixels=1.5, score=0.005)
    bounds = bundle.engine.profiles[0]["images"]
    assert (bounds.min[0], bounds.max[0]) == (1, 8)
    assert bundle.manifest.precision.weight_coverage > 0.9


def test_the_yolov8_recipe_on_a_trained_head_in_that_layout(test_data, tmp_path):
    data = test_data / "yolov5n"
    model = load_model(data / "yolov5n.onnx")
    g = Builder(model, "as_v8")
    head = g.wrap(model.graph.outputs[0])
    v8 = g.transpose(g.concat([head[..., :4], head[..., 5:] * head[..., 4:5]], axis=2), [0, 2, 1])
    model.graph.outputs = [g.output(v8, "output0", ["batch", 84, "anchors"])]
    save_model(model, tmp_path / "v8.onnx")
    overrides = [
        f"source.onnx={tmp_path / 'v8.onnx'}",
        f"samples.images={data / 'photos'}",
        "profiles.0.images=[4, 3, 640, 640]",
        "surgery.nms.iou_threshold=0.45",
    ]
    bundle = run(CONFIGS / "yolov8.yaml", tmp_path / "out", overrides=overrides)
    assert_expected_detections(bundle, "precision", data, pixels=1.5, score=0.005)
    assert bundle.engine.outputs[1].shape == (-1, 300, 4)


def test_minilm(tmp_path):
    (tmp_path / "sentences.txt").write_text("Engines are built from graphs.\nWhy?\nA fox jumps over a lazy dog.\n")
    bundle = run(CONFIGS / "minilm.yaml", tmp_path / "out", overrides=[f"samples.text={tmp_path / 'sentences.txt'}"])
    assert bundle.manifest.passes[0].details["attention_biases"] == 6
    final = [trial for trial in bundle.manifest.check.trials if trial.subject == "precision"]
    assert [trial.shapes["input_ids"] for trial in final] == [(8, 64), (1, 1), (16, 256)]
    assert bundle.engine.fused_attentions == 6
    assert bundle.engine.size_bytes < 0.65 * (bundle.path / "graphs" / "export.onnx").stat().st_size
