"""What `optimize` saved, by the real builder."""

import numpy as np
import pytest

import trt_pipeline
from tests.gpu.bundles import make_bundle
from tests.report.test_work import both_views
from trt_pipeline.engine import backends
from trt_pipeline.pipeline import saving
from trt_pipeline.records.engine import Totals

pytestmark = pytest.mark.skipif(not backends.find_backend("rtx"), reason="TensorRT-RTX is not installed")

RNG = np.random.default_rng(0)
BRANCHES = """g (float[B,16,8,8] x) => (float[B,16,8,8] y) {
    wide = Conv<pads=[1,1,1,1]>(x, w3)
    narrow = Conv(x, w1)
    sum = Add(wide, narrow)
    y = Relu(sum) }"""
WEIGHTS = {f"w{size}": RNG.normal(0, 0.1, (16, 16, size, size)).astype(np.float32) for size in (1, 3)}


def run(folder, text=BRANCHES, **recipe):
    folder.mkdir(exist_ok=True)
    np.savez(folder / "x.npz", x=np.random.default_rng(1).normal(size=(64, 16, 8, 8)).astype(np.float32))
    defaults = {
        "surgery": ["optimize"],
        "precision": "fp16",
        "batch": {"min": 1, "opt": 2, "max": 4},
        "samples": {"npz": "x.npz"},
        "build": {"backend": "rtx"},
    }
    return trt_pipeline.open_bundle(make_bundle(folder, text, WEIGHTS, **defaults | recipe))


def refuse(*arguments):
    raise RuntimeError("the builder is tired")


@pytest.fixture(scope="module")
def optimized(tmp_path_factory):
    return run(tmp_path_factory.mktemp("optimized"))


def test_the_saving_is_the_difference_from_a_run_without_the_pass(optimized, tmp_path):
    [work], [plain] = optimized.engine.work, run(tmp_path, surgery=[]).engine.work
    before, after = work.saving.before, work.saving.after
    assert (before, after) == (Totals.of(plain.kernels), Totals.of(work.kernels)) and plain.saving is None
    assert after.kernels < before.kernels and after.bytes_moved < before.bytes_moved
    assert "optimize took the bytes moved in FP16 from" in optimized.manifest.stages["build"].summary
    for text in both_views(optimized):
        assert f"{after.bytes_moved / before.bytes_moved - 1:.1%}" in text and "without optimize: in FP16" in text


def test_it_is_cached_and_not_carried_into_a_rebuild(optimized, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_measure", refuse)
    assert trt_pipeline.run(optimized.path.with_name("recipe.yaml"), tmp_path / "again").engine == optimized.engine
    rebuilt = trt_pipeline.rebuild(optimized.path, tmp_path / "rebuilt", overrides=["build.backend=rtx"]).engine
    assert rebuilt.work[0].saving is None and not rebuilt.work_notes


def test_nothing_is_measured_if_nothing_was_rewritten(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_measure", refuse)
    engine = run(tmp_path, "g (float[B,16,8,8] x) => (float[B,16,8,8] y) { y = Conv(x, w1) }").engine
    assert engine.work[0].saving is None and not engine.work_notes


def test_a_failure_to_measure_costs_only_the_figure(empty_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_count", refuse)
    bundle = run(tmp_path)
    assert bundle.manifest.stages["build"].status == "passed" and bundle.engine.work[0].saving is None
    assert all("the builder is tired" in text for text in both_views(bundle))


def test_a_quantised_recipe_is_compared_in_fp16_and_says_so(optimized, tmp_path):
    bundle = run(tmp_path, precision="int8")
    assert bundle.engine.work[0].saving == optimized.engine.work[0].saving
    assert all("before quantisation" in text for text in both_views(bundle))
