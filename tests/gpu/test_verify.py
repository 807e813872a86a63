import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from tests.command import trt_pipeline
from tests.gpu.bundles import make_bundle, snapshot
from trt_pipeline import StageFailed, open_bundle
from trt_pipeline.cli.verify import verify as command
from trt_pipeline.errors import HostError, InputError
from trt_pipeline.graph.io import load_model
from trt_pipeline.pipeline.on_gpu import benchmark, verify


def break_gate(model):
    for node in model.graph.nodes:
        if node.name == "gate":
            node.op = "Add"


def failed_verify(bundle):
    with pytest.raises(StageFailed) as failure:
        verify(bundle)
    return str(failure.value), open_bundle(bundle).manifest


def invoke(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_every_corner_of_every_profile_is_tried_and_recorded(pretend_gpu, bundle):
    before = open_bundle(bundle).manifest
    manifest = verify(bundle).manifest
    assert manifest == open_bundle(bundle).manifest
    assert manifest.stages["verify"].status == "passed" and "Pretend GPU" in manifest.stages["verify"].summary
    assert manifest.verify.criteria == before.check.criteria and manifest.files == before.files
    assert {trial.subject for trial in manifest.verify.trials} == {"engine"}
    corners = [
        (number, profile["x"].at(point))
        for number, profile in enumerate(before.engine.profiles)
        for point in ("opt", "min", "max")
    ]
    assert [(profile, shapes["x"]) for profile, shapes in pretend_gpu.runs] == corners


def test_a_whole_run_with_bfloat16_a_scalar_and_an_empty_output(pretend_gpu, tmp_path):
    text = """g (bfloat16[2] x, float scale) => (bfloat16[2] y, float square, bfloat16[0] nothing) {
        y = Add(x, x) square = Mul(scale, scale) nothing = Slice(x, zero, zero) }"""
    manifest = open_bundle(make_bundle(tmp_path, text, {"zero": np.int64([0])}, until=None)).manifest
    assert {record.status for record in manifest.stages.values()} == {"passed"}
    assert [item.output for item in manifest.verify.trials[0].comparisons] == ["y", "square", "nothing"]
    assert any('"nothing"' in warning for warning in manifest.verify.warnings)


def test_a_planted_fault_is_traced_to_its_node_in_a_separate_build(pretend_gpu, bundle):
    pretend_gpu.tamper, plan = break_gate, (bundle / "model.plan").read_bytes()
    message, manifest = failed_verify(bundle)
    fault = manifest.verify.fault
    assert manifest.failed_stage == "verify" and 'the engine differs from the oracle in "y"' in message
    assert (fault.node, fault.tensor) == ("gate", "c") and '"gate"' in message
    assert set(fault.files) <= set(manifest.files) and (bundle / "model.plan").read_bytes() == plan
    assert [node.name for node in load_model(bundle / fault.files[0]).graph.nodes] == ["gate"]

    setting, _, *arguments = shlex.split(fault.command)
    assert setting == "POLYGRAPHY_USE_TENSORRT_RTX=1"
    polygraphy = [Path(sys.executable).with_name("polygraphy"), *arguments, "--gen-script", "-"]
    script = subprocess.run(polygraphy, cwd=bundle, capture_output=True, text=True, check=True).stdout
    assert "TrtRunner" in script and "strongly_typed=True" in script

    assert "had failed verify" in benchmark(bundle, batch_sizes=[1]).manifest.bench.warnings[0]
    pretend_gpu.tamper = lambda model: None
    assert verify(bundle).manifest.failed_stage is None
    assert not (bundle / "fault").exists() and not set(fault.files) & set(open_bundle(bundle).manifest.files)


def test_a_users_file_in_the_way_of_the_evidence_is_kept(pretend_gpu, bundle, tmp_path):
    pretend_gpu.tamper = break_gate
    name = failed_verify(shutil.copytree(bundle, tmp_path / "other"))[1].verify.fault.files[0]
    (bundle / name).parent.mkdir()
    (bundle / name).write_text("mine")
    failed_verify(bundle)
    assert (bundle / f"{name}.kept").read_text() == "mine" and open_bundle(bundle)


def test_a_fault_that_the_debug_build_lacks_is_put_down_to_fusion(pretend_gpu, bundle):
    pretend_gpu.tamper = lambda model: len(model.graph.outputs) == 1 and break_gate(model)
    message, manifest = failed_verify(bundle)
    assert manifest.verify.fault is None and "only the real engine fuses" in message


def test_the_verdict_survives_a_debug_build_that_fails(pretend_gpu, bundle, monkeypatch):
    def refuse(*arguments, **options):
        raise InputError("TensorRT could not build the graph.")

    pretend_gpu.tamper = break_gate
    monkeypatch.setattr("trt_pipeline.gpu.debug_build.build_engine", refuse)
    message, manifest = failed_verify(bundle)
    assert not manifest.verify.passed and "could not be traced to a node: TensorRT could not build" in message


@pytest.mark.parametrize("stage", [verify, benchmark])
def test_an_engine_that_crashes_fails_the_stage(pretend_gpu, bundle, stage):
    pretend_gpu.next_fault = "an illegal memory access was encountered"
    with pytest.raises(StageFailed, match="illegal memory access"):
        stage(bundle)
    assert open_bundle(bundle).manifest.failed_stage == stage.__name__.removesuffix("mark")


def test_the_bundle_opens_after_every_step_of_an_update(pretend_gpu, bundle, monkeypatch):
    """Which is what a kill at that step would leave. The second failure replaces the first one's files."""
    pretend_gpu.tamper, steps = break_gate, []
    first = failed_verify(bundle)[1]

    def watch(name):
        change = getattr(Path, name)

        def then_open(path, *arguments, **options):
            result = change(path, *arguments, **options)
            if path.is_relative_to(bundle):
                steps.append(open_bundle(bundle))
            return result

        monkeypatch.setattr(Path, name, then_open)

    watch("replace")
    watch("unlink")
    pretend_gpu.tamper = lambda model: setattr(model.graph.nodes[1], "op", "Sigmoid")
    second = failed_verify(bundle)[1]
    assert second.verify.fault.node == "squash" and second.files != first.files and len(steps) > 8


@pytest.mark.parametrize("stage", [verify, benchmark])
@pytest.mark.parametrize("name", ["model.plan", "golden/profile1-max/output0-y.npy", "graphs/precision.onnx"])
def test_a_damaged_file_is_named_before_the_host_is_looked_at(no_gpu, bundle, stage, name):
    os.truncate(bundle / name, 100)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        stage(bundle)


def test_a_profile_without_a_golden_case_cannot_pass(pretend_gpu, bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["golden"] = [case for case in manifest["golden"] if case["profile"] == 0]
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="golden case for profile 1"):
        verify(bundle)


def test_a_bundle_without_an_engine_is_refused(no_gpu, tmp_path):
    with pytest.raises(InputError, match="has no engine"):
        verify(make_bundle(tmp_path, until="check"))


def test_without_a_gpu_the_stage_is_not_run_and_nothing_is_written(no_gpu, bundle):
    before = snapshot(bundle.parent)
    with pytest.raises(HostError, match="no GPU"):
        verify(bundle)
    text, as_json = invoke(bundle), invoke(bundle, "--json")
    assert text.exit_code == as_json.exit_code == 3
    assert "not_run" in text.stderr and "Not run: verify (this host has no GPU)" in text.stdout
    stage = json.loads(as_json.stdout)["stages"]["verify"]
    assert (stage["status"], stage["reason"]) == ("not_run", "this host has no GPU")
    assert snapshot(bundle.parent) == before


def test_json_is_all_that_reaches_stdout(pretend_gpu, bundle):
    result = invoke(bundle, "--json")
    assert result.exit_code == 0 and json.loads(result.stdout)["stages"]["verify"]["status"] == "passed"


def test_detections_are_verified_as_sets_and_a_fault_in_an_fp16_detector_is_traced(pretend_gpu, demo_bundle, tmp_path):
    bundle = verify(shutil.copytree(demo_bundle.path, tmp_path / "demo"))
    trials = bundle.manifest.verify.trials
    assert [[item.output for item in trial.comparisons] for trial in trials] == [["detections"]] * 3
    assert all(trial.passed and not trial.comparisons[0].empty for trial in trials)

    victim = [node.name for node in load_model(bundle.path / "graphs/precision.onnx").graph.nodes if node.op == "Conv"][
        5
    ]

    def negate_weights(model):
        for node in model.graph.nodes:
            if node.name == victim:
                node.inputs[1].values = -node.inputs[1].values

    pretend_gpu.tamper = negate_weights
    assert failed_verify(bundle.path)[1].verify.fault.node == victim


def test_the_commands_exit_3_with_no_visible_gpu_and_2_for_a_damaged_file(bundle):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert "Not run: bench" in trt_pipeline("bench", bundle, expect=3, env=hidden).stdout
    (bundle / "model.plan").unlink()
    assert "model.plan is missing" in trt_pipeline("verify", bundle, expect=2, env=hidden).stderr
