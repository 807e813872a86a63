import shutil

import numpy as np
import pytest

import trt_pipeline
from tests.bundle.editing import editing
from tests.command import as_json
from tests.doubles.gpu import install
from tests.gpu.bundles import built_bundle, bundle, expected, no_gpu, snapshot  # noqa: F401
from tests.state import models
from trt_pipeline import CheckFailed, HostError, InputError, write_package
from trt_pipeline.bundle.usage import bundle_inputs
from trt_pipeline.cli.run import DEMO_RECIPE

SAMPLES = DEMO_RECIPE.with_name("samples")


@pytest.fixture
def package(demo_bundle, tmp_path):
    return write_package(demo_bundle.path, tmp_path / "package")


def test_it_holds_no_sample_graph_or_path(package, demo_bundle):
    files = snapshot(package.path)
    assert {path.name for path in files} == {"manifest.json", "model.plan"}
    private = [demo_bundle.path.parent, DEMO_RECIPE.parent, "shapes.onnx", *(one.name for one in SAMPLES.iterdir())]
    assert [text for text in private if any(str(text).encode() in content for content in files.values())] == []
    assert b"/" not in files[package.path / "manifest.json"]
    described = as_json("inspect", package.path)
    assert described["kind"] == "package" and described["class_names"] == demo_bundle.manifest.class_names


def test_a_text_model_keeps_its_tokenizer(tmp_path):
    built = trt_pipeline.run(models.decoder(tmp_path), tmp_path / "bundle", until="build")
    made = trt_pipeline.open_bundle(write_package(built.path, tmp_path / "package").path)
    assert set(made.manifest.files) == {"model.plan", "tokenizer.json"}
    assert bundle_inputs(made).tokenization == built.manifest.tokenization
    assert str(tmp_path) not in (made.path / "manifest.json").read_text()


def test_runner_and_infer_open_it_on_a_gpu(bundle, tmp_path, monkeypatch):  # noqa: F811
    install(monkeypatch)
    made, x = write_package(bundle, tmp_path / "package"), np.random.default_rng(0).normal(size=(2, 4, 8))
    (made.path / "graphs").symlink_to(bundle / "graphs")  # the pretend GPU computes with the graph
    with trt_pipeline.Runner(made.path) as runner:
        np.testing.assert_allclose(runner.run({"x": np.float32(x)})["y"], expected(x), atol=1e-4)
    np.savez(tmp_path / "in.npz", x=np.float32(x))
    results = trt_pipeline.infer(made.path, tmp_path / "in.npz")
    np.testing.assert_allclose([one["outputs"]["y"] for one in results], expected(x), atol=1e-4)


def test_what_needs_the_bundle_says_so(package, tmp_path, no_gpu):  # noqa: F811
    for work in (
        trt_pipeline.verify,
        trt_pipeline.benchmark,
        trt_pipeline.rebuild,
        lambda path: trt_pipeline.compare(path, path),
        lambda path: trt_pipeline.tune(path, tmp_path / "out"),
        lambda path: trt_pipeline.infer(path, SAMPLES, cpu=True),
        lambda path: trt_pipeline.write_triton_model([path], tmp_path / "out"),
        lambda path: trt_pipeline.write_deepstream_model(path, tmp_path / "out"),
    ):
        with pytest.raises(InputError, match="is a package"):
            work(package.path)
    with pytest.raises(HostError, match=r"is a package.*no GPU"):
        trt_pipeline.infer(package.path, SAMPLES)


def test_it_replaces_a_package_but_never_a_bundle(package, demo_bundle, tmp_path):
    (package.path / "notes.txt").write_text("mine")
    write_package(demo_bundle.path, package.path)
    assert (package.path / "notes.txt").read_text() == "mine"
    before = snapshot(copy := shutil.copytree(demo_bundle.path, tmp_path / "copy"))
    with pytest.raises(InputError, match="holds a bundle"):
        write_package(copy, copy)
    assert snapshot(copy) == before


def test_a_bundle_that_failed_or_was_made_on_noise_is_refused(demo_bundle, tmp_path):
    with editing(copy := shutil.copytree(demo_bundle.path, tmp_path / "copy")) as manifest:
        manifest["precision"]["timing_only"] = True
    with pytest.raises(InputError, match="not fit for a service"):
        write_package(copy, tmp_path / "package")
    with editing(copy) as manifest:
        manifest["stages"]["verify"] = {"status": "failed", "reason": "it differs"}
    with pytest.raises(CheckFailed, match="it differs"):
        write_package(copy, tmp_path / "package")


def test_a_released_bundle_can_be_packaged(released_bundle, tmp_path):
    made = trt_pipeline.open_bundle(write_package(released_bundle, tmp_path / "package").path)
    assert list(made.signature.inputs) == [spec.name for spec in made.engine.inputs]
