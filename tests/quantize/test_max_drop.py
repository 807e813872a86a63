"""`evaluate.max_drop` as the limit of a quantised graph."""

import numpy as np
import pytest
from PIL import Image

import trt_pipeline
from tests.graphs import run, write
from tests.precision.lowering import normal
from trt_pipeline.graph.io import load_model

RECIPE = """\
source: {onnx: model.onnx}
batch: {min: 1, opt: 8, max: 8}
samples: {images: calibration}
evaluate: {images: val}
precision: fp8
check: {threads: 1}
"""
GRAPH = """g (float[B,3,2,2] x) => (float[B,3] logits) {
    f = Flatten(x)  c = Sub(f, half)  a = MatMul(c, u)  t = Tanh(a)  b = MatMul(t, v)  s = Tanh(b)
    d = MatMul(s, w)  r = Tanh(d)  logits = MatMul(r, last) }"""


@pytest.fixture
def folder(tmp_path):
    """Photos labelled with the model's own answers, so that every change of class is a drop."""
    weights = {name: normal(12, 12, scale=0.4, seed=seed) for seed, name in enumerate("uvw")}
    write(tmp_path / "model.onnx", GRAPH, half=np.float32(0.5), last=normal(12, 3), **weights)
    photos = np.random.default_rng(0).integers(256, size=(364, 2, 2, 3), dtype=np.uint8)
    logits = run(load_model(tmp_path / "model.onnx"), x=photos.transpose(0, 3, 1, 2) / np.float32(255))["logits"]
    for number, (photo, label) in enumerate(zip(photos, logits.argmax(axis=1), strict=True)):
        parent = tmp_path / ("calibration" if number < 64 else f"val/{label}")
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo).save(parent / f"{number}.png")
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return tmp_path


def quantise(folder, *overrides):
    return trt_pipeline.run(folder / "recipe.yaml", folder / "out", until="check", overrides=overrides).manifest


def test_a_small_drop_leaves_layers_out_and_the_labels_give_the_verdict(folder):
    assert quantise(folder, "evaluate=null").precision.quantization.multiplications["fp8"] > 0.85
    with pytest.raises(
        trt_pipeline.StageFailed, match=r"more than evaluate.max_drop.* precision.limit below"
    ) as failure:
        quantise(folder, "evaluate.max_drop=0")
    manifest = trt_pipeline.open_bundle(failure.value.bundle).manifest
    assert (manifest.stages["check"].status, manifest.stages["evaluate"].status) == ("passed", "failed")
    assert 0.5 <= manifest.precision.quantization.multiplications["fp8"] < 0.85


def test_a_large_drop_loosens_the_limits_unless_the_recipe_sets_them(folder):
    def limit(*overrides):
        criteria = quantise(folder, *overrides).check.quantised_criteria
        return criteria.outputs.get("logits", criteria.default).relative

    usual = limit("evaluate=null")
    assert limit("evaluate.max_drop=0.09") == pytest.approx(3 * usual)
    assert limit("evaluate.max_drop=0.09", "precision.limit=1") == usual
    assert limit("evaluate.max_drop=0.09", "check.tolerance.relative=0.3") == 0.3


def test_labels_do_not_choose_the_layers(folder):
    before = quantise(folder, "evaluate.max_drop=0.05").files["graphs/precision.onnx"]
    for photo in sorted(folder.glob("val/*/*.png"))[::3]:
        photo.rename(folder / f"val/{(int(photo.parent.name) + 1) % 3}" / photo.name)
    after = quantise(folder, "evaluate.max_drop=0.05")
    assert after.evaluation.reference["top1"] < 0.7
    assert after.files["graphs/precision.onnx"] == before
