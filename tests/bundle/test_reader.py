import json
import shutil

import pytest

from trt_pipeline import InputError, Recipe, compare, infer, load_recipe, open_bundle, run
from trt_pipeline.bundle.golden import read_case


@pytest.fixture
def bundle(released_bundle, tmp_path):
    return shutil.copytree(released_bundle, tmp_path / "bundle")


def edit_manifest(bundle, change):
    manifest = json.loads((bundle / "manifest.json").read_text())
    change(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def assert_holds(whole, part, where="manifest"):
    if isinstance(part, dict):
        for key, value in part.items():
            assert_holds(whole[key], value, f"{where}.{key}")
    elif isinstance(part, list):
        for index, pair in enumerate(zip(whole, part, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert whole == part, where


def test_a_released_bundle_opens_whole(released_bundle):
    opened = open_bundle(released_bundle)
    assert_holds(opened.manifest.model_dump(mode="json"), json.loads((released_bundle / "manifest.json").read_text()))
    assert Recipe.model_validate(opened.manifest.recipe).bundle_name == opened.manifest.name
    feeds, expected = read_case(opened, opened.manifest.golden[0])
    assert list(feeds) == [spec.name for spec in opened.engine.inputs]
    assert expected["num_detections"].sum() > 0
    assert compare(released_bundle, released_bundle).verdict == "pass"


def test_its_recipe_still_gives_its_answers(released_bundle, tmp_path):
    old = open_bundle(released_bundle)
    new = run(load_recipe(released_bundle.parent / "recipe.yaml"), tmp_path / "out", until="check")
    (_, expected), (_, actual) = (read_case(bundle, bundle.manifest.golden[0]) for bundle in (old, new))
    for name in old.manifest.golden[0].outputs:
        assert actual[name] == pytest.approx(expected[name], rel=1e-4)


def test_fields_from_a_later_release_are_passed_over(bundle):
    edit_manifest(bundle, lambda manifest: manifest["engine"].update(novelty=1))
    assert open_bundle(bundle).engine.backend == "rtx"


@pytest.mark.parametrize("name", ["model.plan", "graphs/precision.onnx"])
def test_a_damaged_or_missing_file_is_named(bundle, name):
    (bundle / name).write_bytes((bundle / name).read_bytes() + b"!")
    with pytest.raises(InputError, match=f"{name} is damaged"):
        open_bundle(bundle)
    (bundle / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        open_bundle(bundle)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=2), "format version 2.*Upgrade"),
        (lambda manifest: manifest["engine"].pop("gpus"), r"damaged \(engine.gpus"),
        (lambda manifest: manifest["stages"].pop("build"), "damaged.*build"),
        (lambda manifest: manifest["engine"].update(sha256="0" * 64), "model.plan is damaged"),
        (lambda manifest: manifest["files"].update({"../secret": ""}), "outside the bundle"),
        (lambda manifest: manifest["files"].update({"/secret": ""}), "outside the bundle"),
    ],
)
def test_a_wrong_manifest(bundle, change, message):
    edit_manifest(bundle, change)
    with pytest.raises(InputError, match=message):
        open_bundle(bundle)


def test_a_folder_that_is_no_bundle(tmp_path):
    with pytest.raises(InputError, match="is not a bundle"):
        open_bundle(tmp_path)


def test_the_second_release_opens_whole_and_its_recipe_gives_its_answers(released_bundle, tmp_path):
    """It has frames, INT8, class names and an evaluation, in the same format version."""
    folder = released_bundle.parents[1] / "2"
    old = open_bundle(folder / "bundle")
    assert_holds(old.manifest.model_dump(mode="json"), json.loads((old.path / "manifest.json").read_text()))
    new = run(folder / "recipe.yaml", tmp_path / "out", until="check")
    assert new.manifest.evaluation.final == old.manifest.evaluation.final
    for bundle in (old, new):
        answers = [result["classes"][0]["name"] for result in infer(bundle, folder / "photos", cpu=True)]
        assert answers == ["blue"] * 3 + ["green"] * 3 + ["red"] * 3


def test_the_third_release_opens_whole_and_its_recipe_gives_its_answers(released_bundle, tmp_path):
    """It pools masked tokens, over a range of lengths."""
    folder = released_bundle.parents[1] / "3"
    old = open_bundle(folder / "bundle")
    assert_holds(old.manifest.model_dump(mode="json"), json.loads((old.path / "manifest.json").read_text()))
    new = run(folder / "recipe.yaml", tmp_path / "out")
    assert compare(old.path, new.path).verdict == "pass"
    for case, again in zip(old.manifest.golden, new.manifest.golden, strict=True):
        [expected], [actual] = read_case(old, case)[1].values(), read_case(new, again)[1].values()
        assert actual == pytest.approx(expected, abs=1e-6)
