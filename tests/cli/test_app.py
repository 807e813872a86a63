import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.command import as_json, trt_pipeline
from trt_pipeline import host
from trt_pipeline.cli.run import DEMO_RECIPE

ROOT = Path(__file__).parents[2]
without_gpu = pytest.mark.skipif(host.find_gpu() is not None, reason="this host has a GPU")


def published_schema(name):
    return json.loads((ROOT / "docs" / f"{name}.schema.json").read_text())


def test_help_imports_no_heavy_library():
    script = "import runpy, sys\ntry: runpy.run_module('trt_pipeline')\nfinally: print(*sys.modules, file=sys.stderr)"
    result = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True)
    assert "doctor" in result.stdout
    heavy = {"numpy", "onnx", "onnxruntime", "pydantic", "polygraphy", "scipy", "PIL", "tensorrt_rtx", "jinja2"}
    assert not heavy & set(result.stderr.split())


def test_json_is_all_that_stdout_holds(tmp_path):
    result = trt_pipeline("demo", "-o", tmp_path / "out", "--json")
    manifest = json.loads(result.stdout)
    assert manifest == json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert "build     passed" in result.stderr
    jsonschema.validate(manifest, published_schema("manifest"))


@without_gpu
def test_the_last_lines_say_what_did_not_run(tmp_path):
    lines = trt_pipeline("demo", cwd=tmp_path).stdout.splitlines()
    assert lines[0] == "Bundle: out/demo"
    assert lines[1].startswith("Not run: verify, bench (this host has no")
    assert "GPU" in trt_pipeline("demo", "--require-gpu", cwd=tmp_path, expect=3).stderr


def test_a_mistake_is_one_message_and_exit_2(tmp_path):
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\nprecison: fp16\n")
    result = trt_pipeline("run", "r.yaml", "--json", cwd=tmp_path, expect=2)
    assert result.stderr == 'error: r.yaml:2: unknown key "precison". Did you mean "precision"?\n'
    assert json.loads(result.stdout)["exit_code"] == 2
    assert 'Did you mean "build"' in trt_pipeline("demo", "--until", "biuld", cwd=tmp_path, expect=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["r.yaml"]


def test_a_failed_check_is_exit_1_with_its_manifest(tmp_path):
    limits = ["--set", "check.detections.score=0", "--set", "precision.max_promoted=0"]
    manifest = as_json("demo", "-o", tmp_path / "out", *limits, expect=1)
    assert manifest["stages"]["precision"]["status"] == "failed"
    assert manifest["engine"] is None


def test_inspect_a_model():
    model = as_json("inspect", DEMO_RECIPE.with_name("shapes.onnx"))
    assert (model["kind"], model["inputs"][0]["shape"], model["unsupported"]) == ("model", [-1, 3, 128, 128], [])
    assert [len(outcome["rewrote"]) for outcome in model["fusions"].values()] == [2, 1]
    assert "would rewrite 2" in trt_pipeline("inspect", DEMO_RECIPE.with_name("shapes.onnx")).stdout


def test_inspect_a_bundle_and_a_prefixed_plan(demo_bundle, tmp_path):
    assert "images [1,3,128,128] < [4,3,128,128] < [8,3,128,128]" in trt_pipeline("inspect", demo_bundle.path).stdout
    prefix, plan = b'{"task": "detect"}', demo_bundle.plan.read_bytes()
    (tmp_path / "yolo.engine").write_bytes(len(prefix).to_bytes(4, "little") + prefix + plan)
    facts = as_json("inspect", tmp_path / "yolo.engine", "-o", tmp_path / "raw.plan")
    assert (facts["kind"], facts["version"]) == ("plan", demo_bundle.engine.tensorrt_version)
    assert (tmp_path / "raw.plan").read_bytes() == plan


def test_doctor_proves_the_builder_and_says_how_to_fix_the_rest():
    findings = {finding["subject"]: finding for finding in as_json("doctor")["findings"]}
    assert "built a test engine" in findings["TensorRT-RTX"]["detail"]
    assert findings["GPU"]["ok"] == (host.find_gpu() is not None)
    if not host.package_version("tensorrt"):
        assert "pip install tensorrt" in findings["classic TensorRT"]["detail"]


def test_the_cache_can_be_listed_and_trimmed(tmp_path, empty_cache):
    trt_pipeline("demo", "-o", tmp_path / "out", "--until", "export")
    assert "stages/export-" in trt_pipeline("cache", "list").stdout
    assert "Removed 0" in trt_pipeline("cache", "trim", "--max-size", "1GB").stdout
    trt_pipeline("cache", "trim")
    assert "stages/" not in trt_pipeline("cache", "list").stdout


@pytest.mark.parametrize("name", ["recipe", "suite", "manifest"])
def test_the_published_schemas_are_current(name):
    assert json.loads(trt_pipeline("schema", name).stdout) == published_schema(name), 'run "make schemas"'


def test_the_recipe_schema_takes_our_recipes_and_refuses_a_typo():
    recipes = [path for path in (DEMO_RECIPE, *(ROOT / "configs").glob("*.yaml")) if "nightly" not in path.name]
    validator = jsonschema.Draft202012Validator(published_schema("recipe"))
    for path in recipes:
        validator.validate(yaml.safe_load(path.read_text()))
    assert not validator.is_valid({"source": {"onnx": "m.onnx"}, "surgery": [{"nms": {"metod": "onnx"}}]})


def test_an_accent_survives_an_ascii_locale(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    arguments = ["demo", "-o", tmp_path / "out", "--until", "export", "--set", "name=café"]
    assert as_json(*arguments, env=environment)["name"] == "café"
