"""Wrong engines that once passed, and what a bundle must keep."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.command import trt_pipeline
from tests.graphs import write
from trt_pipeline import InputError, open_bundle, rebuild, run
from trt_pipeline.oracle.api import Oracle


def test_a_probability_beside_a_price_is_kept_right(tmp_path):
    """Its logit is a small difference of large numbers, which FP16 rounds by up to 0.5."""
    graph = """g (float[B,8] x) => (float[B,2] y) {
        h = MatMul(x, w) raw = MatMul(h, a) price = Add(raw, base)
        z = MatMul(h, b) up = Add(z, offset) logit = Sub(up, offset) p = Sigmoid(logit)
        y = Concat<axis=1>(price, p) }"""
    rng = np.random.default_rng(0)
    w, a, b = (rng.normal(scale=0.35, size=shape).astype(np.float32) for shape in [(8, 8), (8, 1), (8, 1)])
    model = write(tmp_path / "m.onnx", graph, w=w, a=a * 500, b=b, base=np.float32(5000), offset=np.float32(1500))
    np.savez(tmp_path / "in.npz", x=rng.normal(size=(16, 8)).astype(np.float32))
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\nbatch: {opt: 4, max: 8}\nsamples: {npz: in.npz}")
    bundle = run(tmp_path / "r.yaml", tmp_path / "out", until="check")
    unseen = {"x": rng.normal(size=(8, 8)).astype(np.float32)}
    expected, actual = (Oracle(path).run(unseen)["y"] for path in (model, bundle.path / "graphs/precision.onnx"))
    assert bundle.manifest.precision.weight_coverage > 0.7 and np.abs(actual - expected)[:, 1].max() < 2e-3

    np.savez(tmp_path / "unseen.npz", **unseen)
    np.savez(tmp_path / "off.npz", y=expected + np.float32([0, 0.09]))
    failed = trt_pipeline("oracle", model, "--inputs", "unseen.npz", "--compare", "off.npz", cwd=tmp_path, expect=1)
    assert "worst column" in failed.stderr


def test_a_fault_in_a_sample_that_precision_did_not_try_is_found_and_fixed(tmp_path, monkeypatch, empty_cache):
    from trt_pipeline.check import reference

    monkeypatch.setattr(reference, "_CHEAP_ELEMENTS", 0)
    graph = "g (float[B,16] x) => (float[B,16] y) { h = MatMul(x, w) q = Mul(h, h) r = Sqrt(q) y = MatMul(r, w) }"
    write(tmp_path / "m.onnx", graph, w=np.eye(16, dtype=np.float32))
    np.savez(tmp_path / "in.npz", x=np.arange(1, 17) * np.float32([1] * 11 + [100])[:, None])
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\nbatch: {opt: 2, max: 2}\nsamples: {npz: in.npz}")
    manifest = run(tmp_path / "r.yaml", tmp_path / "out", until="check").manifest
    assert manifest.check.passed and manifest.check.trials[-1].case == "samples-11"
    assert "Mul" in [kept.op for kept in manifest.precision.kept_fp32]
    assert open_bundle(tmp_path / "out").manifest.files == manifest.files


def test_a_fixed_batch_keeps_several_golden_samples(tiny, tmp_path):
    manifest = run(tiny, tmp_path / "out", until="check", overrides=["batch=1"]).manifest
    assert len({sample for case in manifest.golden for sample in case.samples}) == 6


def test_what_a_later_release_added_survives_a_rebuild(tiny, tmp_path):
    path = run(tiny, tmp_path / "out", until="check").path / "manifest.json"
    data = json.loads(path.read_text())
    data["novelty"] = data["check"]["criteria"]["default"]["novelty"] = data["recipe"]["samples"]["novelty"] = 1
    data["recipe"]["build"]["novelty"] = 1
    data["stages"]["novelty"] = {"status": "passed"}
    data["check"]["criteria"]["kinds"]["y"]["kind"] = "novelty"
    path.write_text(json.dumps(data))
    rebuild(tmp_path / "out")
    assert path.read_text().count('"novelty"') == 6 and open_bundle(tmp_path / "out").engine


@pytest.mark.parametrize(("given", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnx_runtime_loads_unless_the_user_chose(given, seen):
    code = "import os, sys, trt_pipeline; print('onnxruntime' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'])"
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | given
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split() == ["False", seen]


def test_an_output_that_is_a_sequence_is_named(tmp_path):
    write(tmp_path / "m.onnx", "g (float[2,4] x) => (seq(float) y) { y = SplitToSequence(x) }")
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}")
    with pytest.raises(InputError, match=r'output "y" is a sequence.*legalize'):
        run(tmp_path / "r.yaml", tmp_path / "out", until="check")
