"""No command replaces or deletes a file that it did not write."""

import shutil

import numpy as np
import pytest

from tests.command import trt_pipeline
from tests.nightly.bundles import write_recipe
from trt_pipeline import InputError, infer, open_bundle, run, run_suite
from trt_pipeline.bundle.plan_file import write_raw_plan
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.plugin_library.library import copy_library

SAMPLES = DEMO_RECIPE.with_name("samples")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_infer_draws_over_its_own_pictures_and_no_others(demo_bundle, tmp_path):
    photos, train = [SAMPLES / "scene0.png", SAMPLES / "scene1.png"], tmp_path / "train"
    train.mkdir()
    shutil.copy(SAMPLES / "scene5.png", train / "scene1.png")
    before = contents(train)
    with pytest.raises(InputError, match=r"would overwrite .*scene1\.png"):
        infer(demo_bundle, photos, output=train, cpu=True)
    assert contents(train) == before

    for _ in range(2):
        infer(demo_bundle, photos, output=tmp_path / "drawn", cpu=True)
    (tmp_path / "drawn/scene0.png").write_text("retouched")
    with pytest.raises(InputError, match="has changed"):
        infer(demo_bundle, photos, output=tmp_path / "drawn", cpu=True)


def test_every_photo_gets_a_picture_of_its_own(demo_bundle, tmp_path):
    for name in ("in/a/x.png", "in/b/X.png", "in/c/x~2.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(SAMPLES / "scene0.png", tmp_path / name)
    results = infer(demo_bundle, tmp_path / "in", output=tmp_path / "drawn", cpu=True)
    assert len({result["files"][0].lower() for result in results}) == 3


@pytest.mark.parametrize(
    ("command", "name"),
    [(["edit", "model.onnx"], "out.onnx"), (["oracle", "model.onnx", "--inputs", "x.npz"], "y.npz")],
)
def test_a_command_with_one_output_replaces_only_its_own(tmp_path, command, name):
    write_recipe(tmp_path)
    np.savez(tmp_path / "x.npz", x=np.ones((1, 64), np.float32))
    for _ in range(2):
        trt_pipeline(*command, "-o", name, cwd=tmp_path)
    (tmp_path / name).write_text("mine")
    assert "would overwrite" in trt_pipeline(*command, "-o", name, cwd=tmp_path, expect=2).stderr
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("copy", [write_raw_plan, copy_library])
def test_a_copied_plan_or_library_replaces_only_our_own(demo_bundle, released_bundle, tmp_path, copy):
    for plan in (released_bundle / "model.plan", demo_bundle.plan):
        copy(plan, tmp_path / "ours.so")
    (tmp_path / "theirs.so").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        copy(demo_bundle.plan, tmp_path / "theirs.so")


@pytest.mark.parametrize("name", ["suite.json", "junit.xml", "logs/tiny/default.log", "history.jsonl"])
def test_a_suite_leaves_a_folder_that_has_one_of_its_names(tmp_path, name):
    suite = write_recipe(tmp_path).with_name("night.yaml")
    suite.write_text("recipes: [tiny.yaml]\nuntil: export")
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    (tmp_path / "out" / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match=name):
        run_suite(suite, tmp_path / "out")
    assert contents(tmp_path / "out") == {tmp_path / "out" / name: b'{"mine": 1}'}


def test_stopping_early_takes_nothing_from_a_built_bundle(tmp_path):
    recipe, out = write_recipe(tmp_path), tmp_path / "out"
    run(recipe, out, until="build")
    before = contents(out)
    for stage in ("export", "check"):
        assert run(recipe, out, until=stage).manifest == open_bundle(out).manifest
    with pytest.raises(InputError, match=r'another recipe.* "build"'):
        run(recipe, out, until="check", overrides=["precision=fp32"])
    write_recipe(tmp_path, seed=1)
    with pytest.raises(InputError, match="another model"):
        run(recipe, out, until="export")
    assert contents(out) == before
