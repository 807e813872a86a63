import re
from pathlib import Path

import pytest

from trt_pipeline import InputError, Recipe, load_recipe

RECIPE = """\
name: café
source:
  onnx: models/my model.onnx
batch: {min: 1, opt: 4, max: 8}
surgery:
  - yolo_split
  - nms: {score_threshold: 0.001}
precision: fp16
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, encoding="utf-8"):
        (tmp_path / "r.yaml").write_bytes(text.encode(encoding))
        return load_recipe(tmp_path / "r.yaml", overrides)

    return load


def test_paths_are_relative_to_the_recipe(load, tmp_path):
    recipe = load(RECIPE + "samples: {images: ../photos, npz: ~/in.npz}")
    assert Path(recipe.source.onnx) == tmp_path / "models" / "my model.onnx"
    assert recipe.samples.images.resolve() == tmp_path.parent / "photos"
    assert recipe.samples.npz == Path.home() / "in.npz"


def test_only_source_is_required(load):
    recipe = load("source: {onnx: net.onnx}\nsamples:\nsurgery:\n")
    assert (recipe.bundle_name, recipe.precision.type, recipe.surgery) == ("net", "fp16", [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_and_line_endings(load, encoding):
    assert load(RECIPE.replace("\n", "\r\n"), encoding=encoding) == load(RECIPE)


@pytest.mark.parametrize(
    ("old", "new"),
    [("fp16", "FP16"), ("0.001", "1e-3"), ("0.001", "'0.001'"), ("max: 8", 'max: "8"'), ("split", "split:")],
)
def test_spellings(load, old, new):
    assert load(RECIPE.replace(old, new)) == load(RECIPE)


def test_names_that_look_like_other_things_stay_text(load):
    taps = load(RECIPE + "check: {taps: {on: 326, no: 010, t: 12:30, u: 1_000, x: 0x1F}}").check.taps
    assert taps == {"on": "326", "no": "010", "t": "12:30", "u": "1_000", "x": "0x1F"}


def test_anchors_and_merges(load):
    (profile,) = load(RECIPE + "profiles:\n- a: &r {min: [1], opt: [2], max: [3]}\n  b: {<<: *r, max: [9]}").profiles
    assert (profile["a"].max, profile["b"].opt, profile["b"].max) == ((3,), (2,), (9,))


def test_the_resolved_recipe_reads_back(load):
    recipe = load(RECIPE + "build: {workspace: 1GiB, gpus: [8.9, sm_120]}\nsamples: {mean: imagenet}")
    assert (recipe.build.workspace, recipe.build.gpus) == (1 << 30, ["sm_89", "sm_120"])
    dumped = recipe.model_dump(mode="json", by_alias=True)
    assert Recipe.model_validate(dumped).model_dump(mode="json", by_alias=True) == dumped


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("precision", "precison", 'r.yaml:8: unknown key "precison". Did you mean "precision"?'),
        ("score_threshold", "score_treshold", 'r.yaml:7: unknown key "score_treshold". Did you mean "score_threshold"'),
        ("yolo_split", "yolo_spilt", 'r.yaml:6: surgery[0]: unknown pass "yolo_spilt". Did you mean "yolo_split"?'),
        ("precision: fp16", "batch: 2", 'r.yaml:8: duplicate key "batch", first on line 4'),
        ("min: 1", "min: 5", "r.yaml:4: batch: needs min <= opt <= max, but has min 5, opt 4 and max 8."),
        ("fp16", "fp64", "r.yaml:8: precision.type: should be 'fp32', 'fp16'"),
        ("0.001", "high", "r.yaml:7: surgery[1].score_threshold: should be a valid number"),
        ("0.001", ".nan", "r.yaml:7: surgery[1].score_threshold: should be a valid number"),
        ("min: 1", "min: true", "r.yaml:4: batch: min should be a number, not true"),
        ("source:\n  onnx: models/my model.onnx\n", "", 'r.yaml: the key "source" is required.'),
        ("  onnx", "\tonnx", "Indent with spaces"),
        ("name: ", "name:\xa0", "no-break space"),
        ("name: ", "```yaml\nname: ", "Markdown fence"),
        ("max: 8}", "max: 8", "r.yaml:5: invalid YAML"),
        ("- nms: {score_threshold: 0.001}", "- nms:\n    unroll: 2", "Indent options under the name"),
        ("score_threshold: 0.001", "outputs: flat, method: portable", 'flat outputs need method "onnx"'),
        ("café", "../up", "r.yaml:1: name: it names a folder"),
        ("precision: fp16", "build: {workspace: 4096}", "Add a unit"),
        ("precision: fp16", "version: 2", "r.yaml:8: version: should be 1"),
    ],
)
def test_mistakes_name_the_line_and_the_fix(load, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(RECIPE.replace(old, new))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (2 << 20), "larger than 1 MiB"),
        ("a: " + "[" * 5000, "nested more than 32"),
        ("a: &a [*a]", "aliases expand"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "aliases expand"),
        ("- just\n- a list", "should be a mapping"),
        ("source: !!python/object/apply:os.getcwd []", "should be a mapping"),
    ],
    ids=["size", "depth", "self-reference", "laughs", "list", "python-tag"],
)
def test_limits(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("key", ["surgery.nms.method", "surgery.1.nms.method", "surgery[1].method"])
def test_overrides_reach_into_passes(load, key):
    options = load(RECIPE, f"{key}=onnx").surgery[1].options
    assert (options.method, options.score_threshold) == ("onnx", 0.001)


def test_overrides_extend_short_forms(load):
    recipe = load(
        RECIPE, "surgery.yolo_split.layout=v8", "batch=2", "batch.max=16", "precision=bf16", "check.tolerance.cosine=.9"
    )
    assert recipe.surgery[0].options.layout == "v8"
    assert dict(recipe.batch) == {"min": 2, "opt": 2, "max": 16}
    assert (recipe.precision.type, recipe.check.tolerance.cosine) == ("bf16", 0.9)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("batch.mx=2", '--set batch.mx=2: unknown key "mx"'),
        ("surgery.nmz.method=onnx", 'Did you mean "nms"'),
        ("precision", "expected KEY=VALUE"),
    ],
)
def test_a_wrong_override_is_blamed_rather_than_the_file(load, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(RECIPE, override)
