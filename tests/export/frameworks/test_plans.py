"""From each framework to a real plan, with one recipe."""

from pathlib import Path

import pytest

import trt_pipeline

pytestmark = pytest.mark.exporters

CONFIGS = Path(__file__).parents[3] / "configs"


def build(tmp_path, recipe, *overrides):
    if isinstance(recipe, str):
        (tmp_path / "recipe.yaml").write_text(f"source: {{{recipe}}}\nbatch: {{min: 1, opt: 2, max: 4}}\n")
        recipe = tmp_path / "recipe.yaml"
    overrides = ["samples=noise", *overrides]
    manifest = trt_pipeline.run(recipe, tmp_path / "bundle", until="build", overrides=overrides).manifest
    assert (manifest.stages["check"].status, manifest.stages["build"].status) == ("passed", "passed")
    assert (tmp_path / "bundle/model.plan").stat().st_size > 0
    assert (tmp_path / "bundle/export/job.json").is_file()
    assert len({comparison.output.partition(" at ")[2] for comparison in manifest.export.comparisons}) == 2
    return manifest


def test_timm_and_its_rerun(tmp_path, torch_python):
    assert "timm" in build(tmp_path, CONFIGS / "resnet18.yaml").export.versions
    assert build(tmp_path, CONFIGS / "resnet18.yaml").stages["export"].cached


def test_hugging_face_encoder(tmp_path, torch_python):
    manifest = build(tmp_path, CONFIGS / "sentence-encoder.yaml")
    assert [str(spec) for spec in manifest.engine.outputs] == ["embedding float32 [-1,384]"]


def test_keras(tmp_path, tensorflow_models):
    build(tmp_path, f"tensorflow: {tensorflow_models}/classifier.keras")


def test_saved_model_with_combined_nms(tmp_path, tensorflow_models):
    build(tmp_path, f"tensorflow: {tensorflow_models}/detector", "surgery=[combined_nms]")


def test_paddle(tmp_path, test_data, paddle_python):
    build(tmp_path, f"paddle: {test_data}/paddle")


def test_paddle_detector_with_our_nms(tmp_path, paddle_models):
    model = f"source.paddle.model={paddle_models}/detector"
    build(tmp_path, CONFIGS / "paddle-detector.yaml", model, "source.paddle.inputs.image=[batch,3,64,64]")


@pytest.mark.parametrize(("target", "until"), [("native", "build"), ("plugin", "check")])
def test_mobilevit(tmp_path, torch_python, target, until):
    """With seeded weights. A plan with plugins needs TensorRT's headers, and is built in the plugins' own tests."""
    recipe, overrides = CONFIGS / f"mobilevit_{target}.yaml", ["source.timm.pretrained=false", "batch=2"]
    overrides.append("samples=noise")
    manifest = trt_pipeline.run(recipe, tmp_path / "bundle", until=until, overrides=overrides).manifest
    assert [len(record.rewrote) for record in manifest.passes[:2]] == [21, 9]
    assert manifest.stages[until].status == "passed"
