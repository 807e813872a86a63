"""What an output means is part of the contract."""

import numpy as np
import pytest

from tests.graphs import write
from trt_pipeline import compare, run

ENCODER = "g (float[2,5,8] x) => (float[2,5,8] last_hidden_state) { last_hidden_state = MatMul(x, w) }"
HEAD = "g (float[2,5,8] x) => (float[2,8] y) { m = ReduceMean<axes=[1], keepdims=0>(x) h = MatMul(m, w) y = %s(h) }"


@pytest.fixture
def make(tmp_path_factory):
    def bundle(graph, surgery="[]", seed=0):
        folder = tmp_path_factory.mktemp("meaning")
        write(folder / "m.onnx", graph, w=np.random.default_rng(seed).normal(size=(8, 8)).astype(np.float32))
        np.savez(folder / "in.npz", x=np.random.default_rng(9).normal(size=(4, 5, 8)))
        recipe = f"source: {{onnx: m.onnx}}\nsamples: {{npz: in.npz}}\nprecision: fp32\nsurgery: {surgery}"
        (folder / "r.yaml").write_text(recipe)
        return run(folder / "r.yaml", folder / "out", until="check")

    return bundle


def breaches(baseline, candidate):
    findings = compare(baseline, candidate).findings
    return {one.subject: one.detail for one in findings if one.gate == "contract" and one.verdict == "fail"}


def test_pooling_may_not_change_even_with_new_weights(make):
    baseline = make(ENCODER, "[pool: {mode: mean}]")
    assert not breaches(baseline, make(ENCODER, "[pool: {mode: mean}]", seed=1))
    assert breaches(baseline, make(ENCODER, "[pool: {mode: first}]", seed=1)) == {"pooling": "mode mean became first"}
    assert "normalize" in breaches(baseline, make(ENCODER, "[pool: {mode: mean, normalize: true}]"))["pooling"]


@pytest.mark.parametrize(("op", "scale"), [("Softmax", "probabilities"), ("LpNormalization", "length 1")])
def test_a_retrained_model_may_not_drop_its_normalising(make, op, scale):
    baseline = make(HEAD % op)
    assert not breaches(baseline, make(HEAD % op, seed=1))
    assert scale in breaches(baseline, make(HEAD % "Identity", seed=1))["output y"]


def test_passes_may_not_change_what_one_model_answers(make):
    baseline = make(HEAD % "Neg")
    assert not breaches(baseline, make(HEAD % "Neg", "[rename: {m: mean}]"))
    [detail] = breaches(baseline, make(HEAD % "Neg", "[prune: {outputs: [h]}, rename: {h: y}]")).values()
    assert "the model is the same" in detail


@pytest.mark.parametrize(
    ("release", "override", "subject"),
    [
        ("1", "name=same", None),
        ("1", "surgery.nms.class_agnostic=true", "detections"),
        ("1", "surgery.nms.score_threshold=0.3", "detections"),
        ("1", "surgery.nms.box_format=centre", "detections on the baseline's samples"),
        ("2", "precision=fp32", None),
        ("2", "samples.std=0.95", "logits on the baseline's samples"),
    ],
)
def test_baselines_of_earlier_releases_hold_their_meaning(released_bundle, tmp_path, release, override, subject):
    folder = released_bundle.parents[1] / release
    candidate = run(folder / "recipe.yaml", tmp_path / "out", until="check", overrides=[override, "evaluate="])
    assert list(breaches(folder / "bundle", candidate)) == ([subject] if subject else [])
