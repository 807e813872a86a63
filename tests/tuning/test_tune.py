"""`tune` with the real builder. Its times come from the pretend GPU, in each candidate's own process too."""

import json
import shutil

import numpy as np
import pytest
import yaml

import trt_pipeline
from tests.command import trt_pipeline as command
from tests.gpu.bundles import MODEL, WEIGHTS
from tests.graphs import write
from tests.nightly.hooks import hook_path
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.gpu.feeds import choose_profile
from trt_pipeline.records.tuning import Goal
from trt_pipeline.tuning.proposals import graph_changes

PROFILE = {"x": {"min": [1, 4, 8], "opt": [2, 4, 8], "max": [4, 4, 8]}}
FIXED = {"profiles": [PROFILE, {"x": [2, 4, 8]}]}
#: A fixed shape saves a fifth, FP16 a tenth, and the other model half.
PRETEND = """
import pytest
from tests.doubles.gpu import install
from trt_pipeline.oracle.rounding import narrow_type
gpu = install(pytest.MonkeyPatch())
gpu.slowdown = lambda model, profile: (
    (0.8 if profile["x"].min == profile["x"].max else 1)
    * (0.9 if narrow_type(model) else 1)
    * (0.5 if any(node.op == "Relu" for node in model.graph.nodes) else 1)
)
if "crashing" in request:
    os.abort()
"""


def recipe(folder, candidates, **sections):
    folder.mkdir(exist_ok=True)
    write(folder / "model.onnx", MODEL, w=WEIGHTS)
    write(folder / "other.onnx", MODEL.replace("Tanh", "Relu"), w=WEIGHTS)
    np.savez(folder / "in.npz", x=np.random.default_rng(0).normal(size=(8, 4, 8)).astype(np.float32))
    data = {"source": {"onnx": "model.onnx"}, "profiles": [PROFILE], "samples": {"npz": "in.npz"}, "precision": "fp32"}
    data["bench"] = {"warm_up_seconds": 0, "min_rounds": 3, "max_rounds": 3, "layers": False}
    data |= {"build": {"gpus": "sm_89"}, "tune": {"automatic": False, "candidates": candidates}}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(data | sections, sort_keys=False))
    return folder / "recipe.yaml"


def statuses(bundle):
    return {one.name: one.status for one in bundle.manifest.tuning.candidates}


@pytest.fixture
def gpu_host(request, tmp_path, monkeypatch):
    def arrive():
        programs = ("trt_pipeline.nightly.worker", "trt_pipeline.tuning.worker")
        monkeypatch.setenv("PYTHONPATH", hook_path(tmp_path / "hook", PRETEND, programs))
        return request.getfixturevalue("pretend_gpu")

    return arrive


@pytest.mark.slow
def test_the_winner_is_the_very_plan_that_was_timed_and_a_faster_wrong_one_loses(tmp_path, gpu_host):
    gpu_host()
    candidates = {"fixed": FIXED, "half": {"precision": "fp16"}, "other": {"source.onnx": "other.onnx"}}
    bundle = trt_pipeline.tune(recipe(tmp_path, candidates | {"crashing": {"name": "x"}}), tmp_path / "out")
    tuning, found = bundle.manifest.tuning, {one.name: one for one in bundle.manifest.tuning.candidates}
    assert (tuning.winner, found["other"].status, found["crashing"].status) == ("fixed+half", "failed", "error")
    assert "differs from the base" in found["other"].reason
    assert "crashed" in found["crashing"].reason
    assert found["fixed+half"].timing.ratio == pytest.approx(0.72, abs=0.03)
    assert bundle.engine.sha256 == found["fixed+half"].plan_sha256
    assert {record.status for record in bundle.manifest.stages.values()} == {"passed"}
    assert choose_profile(bundle.engine.profiles, {"x": (2, 4, 8)}) == 1
    assert "milliseconds for a sample" in (bundle.path / "report.html").read_text()
    again = trt_pipeline.run(bundle.path / "tuned.yaml", tmp_path / "again", until="check")
    assert again.manifest.files["graphs/precision.onnx"] == bundle.manifest.files["graphs/precision.onnx"]


@pytest.mark.slow
def test_a_gpu_host_finishes_with_no_model_and_no_samples(tmp_path, gpu_host):
    path = recipe(tmp_path / "laptop", {"fixed": FIXED, "half": {"precision": "fp16"}, "bad": {"batch.max": "many"}})
    printed = json.loads(command("tune", path, "-o", tmp_path / "out", "--json").stdout)["tuning"]
    assert (printed["winner"], printed["published"]) == (None, "base")
    assert [one["timing"] for one in printed["candidates"]] == [None] * 5
    assert "nothing was timed" in (tmp_path / "out/report.html").read_text()
    shutil.rmtree(path.parent)

    gpu_host()
    stopped = trt_pipeline.tune(tmp_path / "out", time_limit=1e-3)
    assert (stopped.manifest.tuning.winner, statuses(stopped)["fixed"]) == ("base", "not_run")
    bundle = trt_pipeline.tune(tmp_path / "out")
    assert (bundle.manifest.tuning.winner, statuses(bundle)["bad"]) == ("half+fixed", "error")
    assert trt_pipeline.open_bundle(bundle.path).manifest.precision.type == "fp16"
    assert trt_pipeline.rebuild(bundle.path).manifest.tuning.winner is None


@pytest.mark.slow
def test_a_budget_picks_the_batch_and_one_that_nothing_meets_fails(tmp_path, gpu_host):
    gpu_host()  # on which a batch of n takes 40 + 10 n ms
    bundle = trt_pipeline.tune(recipe(tmp_path, {}), tmp_path / "out", goal="throughput", latency_budget_ms=70)
    assert bundle.manifest.tuning.candidates[0].timing.batch == 2
    with pytest.raises(CheckFailed, match="no candidate meets the latency budget of 5 ms"):
        trt_pipeline.tune(tmp_path / "recipe.yaml", tmp_path / "out", latency_budget_ms=5)


def test_a_search_that_was_stopped_goes_on_and_a_build_repeats_no_earlier_stage(tmp_path):
    path = recipe(tmp_path, {"level": {"build.optimization_level": 2}, "narrower": {"profiles": {"x": [2, 4, 8]}}})

    def stop(candidate):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trt_pipeline.tune(path, tmp_path / "out", on_candidate=stop)
    first = trt_pipeline.open_bundle(tmp_path / ".out.tuning/bundles/level").manifest
    bundle = trt_pipeline.tune(path, tmp_path / "out")
    assert statuses(bundle) == {"base": "passed", "level": "passed", "narrower": "failed"}
    assert trt_pipeline.open_bundle(bundle.path / "candidates/level").manifest == first
    assert [stage for stage, record in first.stages.items() if record.cached] == [
        "export",
        "surgery",
        "precision",
        "check",
    ]
    assert not (tmp_path / ".out.tuning").exists()


def test_fewer_bits_are_proposed_only_with_labels(demo_bundle):
    def names(*overrides):
        loaded = trt_pipeline.load_recipe(DEMO_RECIPE, overrides)
        return {change.name for change in graph_changes(loaded, demo_bundle, Goal(kind="throughput"), "rtx")}

    assert {"nms-unroll", "batch-8", "attention-plugin", "skip-optimize"} <= names()
    assert names("evaluate.images=photos") - names() == {"int8", "fp8"}
    assert names("precision=int8") - names() == {"fp16"}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"goal": "speed"}, "'latency' or 'throughput'"), ({"batch": 0}, "batch"), ({"batch": 9}, "it takes 1 to 4")],
)
def test_a_wrong_goal_is_named_and_leaves_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        trt_pipeline.tune(recipe(tmp_path, {}), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    assert not (tmp_path / ".out.tuning").exists()
