"""A Hugging Face configuration says whether its labels are rivals, independent, or quantities."""

import json

import numpy as np
import pytest
from scipy.special import expit, softmax

from tests.graphs import write
from trt_pipeline import infer, run

GRAPH = """g (float[B,3,8,8] pixel_values) => (float[B,3] logits) {
    pooled = GlobalAveragePool(pixel_values)  flat = Flatten(pooled)  logits = MatMul(flat, w) }"""
RECIPE = "{source: {onnx: model.onnx}, batch: {max: 2}, samples: {npz: in.npz}, precision: fp32}"


@pytest.mark.parametrize(
    ("problem", "scores"), [(None, softmax), ("multi_label_classification", expit), ("regression", None)]
)
def test_scores_are_those_of_the_librarys_pipeline(tmp_path, problem, scores):
    rng = np.random.default_rng(0)
    weights, pixels = np.float32(rng.normal(size=(3, 3))), np.float32(rng.random((2, 3, 8, 8)))
    write(tmp_path / "model.onnx", GRAPH, w=weights)
    np.savez(tmp_path / "in.npz", pixel_values=pixels)
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate("abc")), "problem_type": problem}))
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    first, _ = infer(run(tmp_path / "recipe.yaml", tmp_path / "out", until="check"), tmp_path / "in.npz", cpu=True)
    logits = pixels[0].mean(axis=(1, 2)) @ weights
    if scores:
        found = {one["name"]: one["score"] for one in first["classes"]}
        assert [found[name] for name in "abc"] == pytest.approx(scores(logits), abs=1e-6)
    else:
        assert "classes" not in first and first["outputs"]["logits"] == pytest.approx(logits, abs=1e-6)
