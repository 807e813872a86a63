"""No part of a URL that grants access is stored or shown."""

import hashlib
import json
import shutil

import pytest

from tests.command import trt_pipeline
from tests.nightly.bundles import write_recipe
from trt_pipeline import InputError, compare, load_recipe, open_bundle, run_suite
from trt_pipeline.export import interpreter
from trt_pipeline.export.naming import named_source


def leaks(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]


def test_a_signed_url_reaches_neither_a_suite_nor_its_bundles_nor_the_cache(tmp_path, site, empty_cache):
    recipe = write_recipe(tmp_path / "recipes")
    model = site.files["/m.onnx"] = recipe.with_name("model.onnx").read_bytes()
    source = {"onnx": f"{site.url}/m.onnx?sig=SECRET#SECRET", "sha256": hashlib.sha256(model).hexdigest()}
    variants = {"good": {"source": source}, "bad": {"source.onnx": source["onnx"]}}
    recipe.with_name("night.yaml").write_text(
        json.dumps({"until": "export", "recipes": ["tiny.yaml"], "variants": variants})
    )
    good, bad = run_suite(recipe.with_name("night.yaml"), tmp_path / "out").jobs
    assert (good.status, bad.status) == ("passed", "error")
    assert open_bundle(tmp_path / "out" / good.bundle).manifest.recipe["source"]["onnx"] == f"{site.url}/m.onnx"
    assert leaks(tmp_path / "out") == leaks(empty_cache) == []


@pytest.mark.parametrize(
    "override",
    [
        "source.onnx=https://me:SECRET@host/m.onnx",
        "source.onnx=https://me:SECRET/SECRET@host/m.onnx",
        "source.onnx=s3://bucket/m.onnx?sig=a SECRET",
        "source.onnx=hf://owner/repo/m.onnx?token=SECRET",
        f"source=https://me:{'SECRET' * 20}@host/m.onnx",
        "source={timm: 'https://host/m?token=SECRET'}",
        "source={huggingface: 'https://host/m?token=SECRET'}",
        "source={torch: {model: 'net:make', weights: 'https://host/w.pt?sig=SECRET'}}",
        "check.reference=https://me:SECRET@host/m.onnx?sig=SECRET",
        "samples.npz=https://host/in.npz?sig=SECRET",
        "class_names=https://host/names.txt?sig=SECRET",
    ],
)
def test_a_url_that_cannot_be_used_is_refused_without_its_secret(tmp_path, override):
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}")
    with pytest.raises(InputError) as refusal:
        load_recipe(tmp_path / "r.yaml", [override])
    assert "SECRET" not in f"{refusal.value} {refusal.value.__cause__}"


def test_a_url_given_for_a_file_is_not_repeated(tmp_path):
    url = "https://me:SECRET@host/m.onnx?sig=SECRET"
    assert "SECRET" not in trt_pipeline("inspect", url, expect=2).stderr
    with pytest.raises(InputError, match=r"^https://host/m\.onnx is a URL"):
        named_source(url)


def test_what_an_earlier_release_stored_is_not_passed_on(released_bundle, tmp_path):
    old = shutil.copytree(released_bundle, tmp_path / "old")
    text = (old / "manifest.json").read_text().replace("/tmp/example/model.onnx", "https://host/m.onnx?sig=SECRET", 1)
    (old / "manifest.json").write_text(text)
    assert "https://host/m.onnx" in (report := compare(old, released_bundle).model_dump_json())
    assert "SECRET" not in report


def test_an_exporter_gets_the_whole_url_and_keeps_none_of_its_secret(tmp_path, monkeypatch):
    (tmp_path / "echo.py").write_text(
        "import sys, pathlib\n"
        "print(job := open(sys.argv[1]).read())\n"
        "pathlib.Path(sys.argv[2], 'result.json').write_text(job)"
    )
    monkeypatch.setattr(interpreter, "PROGRAM", tmp_path / "echo.py")
    job = {"kwargs": {"url": "https://host/w.pt?sig=SECRET"}}
    result = interpreter.find_interpreter("torch", None).run("export", job, tmp_path / "kept", tmp_path)
    assert result["kwargs"] == job["kwargs"] and leaks(tmp_path / "kept") == []
    assert "https://host/w.pt" in (tmp_path / "kept/export.log").read_text()
