import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from tests.nightly.hooks import ROOT
from trt_pipeline import HostError, open_bundle
from trt_pipeline.nightly import fleet
from trt_pipeline.nightly.results import SuiteResult
from trt_pipeline.nightly.suite import run_suite


def test_a_host_without_ray_is_told_what_to_install(recipe, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    (tmp_path / "suite.yaml").write_text(f"recipes: [{recipe}]")
    with pytest.raises(HostError, match='"ray" extra'):
        run_suite(tmp_path / "suite.yaml", tmp_path / "out", ray_address="auto")


def test_a_job_gives_up_on_a_gpu_that_others_never_free(tmp_path):
    cancelled = []
    busy = SimpleNamespace(
        wait=lambda references, **options: ([], references),
        cluster_resources=lambda: {"GPU": 1, "accelerator_type:L4": 1},
        cancel=lambda reference, force: cancelled.append(reference),
    )
    job = SimpleNamespace(gpu="L4", timeout=100)
    running = {
        name: fleet._Task(job, None, 0, last_progress=time.monotonic() - waited)
        for name, waited in (("queued", 300), ("starved", 1000))
    }
    ((_, outcome),) = fleet._collect(busy, running, None, node_timeout=10, patience=0)
    assert (outcome.status, cancelled, list(running)) == ("timeout", ["starved"], ["queued"])


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    if not find_spec("ray"):
        pytest.skip('needs the "ray" extra')
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("needs unshare and ip, to keep the cluster off the network")
    # Every process of the cluster ends with the first one in its namespace.
    isolate = ["unshare", *["--map-root-user"] * bool(os.geteuid()), "--net", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*isolate, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this host does not allow network, mount and process namespaces")
    folder = tmp_path_factory.mktemp("fleet")
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path
        command = [*isolate, sys.executable, "-m", "tests.nightly.cluster", folder]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"RAY_TMPDIR": short}, check=True, timeout=900)
    return folder


def result(night, name):
    return SuiteResult.model_validate_json((night / "returned" / name / "suite.json").read_bytes())


def events(night, gpu):
    return [entry for line in (night / "events").read_text().splitlines() if (entry := json.loads(line))["gpu"] == gpu]


@pytest.mark.slow
def test_every_bundle_comes_back_from_a_node_of_its_type(night):
    jobs = result(night, "night").jobs
    assert [job.status for job in jobs] == ["passed"] * 4
    assert SuiteResult.model_validate_json((night / "returned/printed.json").read_bytes()).jobs == jobs
    for job in jobs:
        manifest = open_bundle(night / "returned/night" / job.bundle).manifest
        assert {record.status for record in manifest.stages.values()} == {"passed"}
        assert manifest.bench.gpu.name == f"Pretend {job.gpu_type}"
    assert {ranking.gpu for ranking in result(night, "night").fastest} == {"Pretend L4", "Pretend A10G"}


@pytest.mark.slow
def test_cpu_stages_run_once_and_nodes_see_none_of_the_drivers_files(night):
    for variant in ("fp32", "fp16"):
        bundles = (night / "returned/night/bundles/tiny").glob(f"{variant}@*")
        first, second = (open_bundle(path).manifest.stages["check"] for path in bundles)
        assert first == second and not first.cached
    for gpu in ("L4", "A10G"):
        assert all(entry["sees"] == [] for entry in events(night, gpu))
        assert all(entry.name.startswith("build-") for entry in (night / gpu / "cache/stages").iterdir())


@pytest.mark.slow
def test_a_gpu_runs_one_job_at_a_time(night):
    assert [(entry["event"], entry["devices"]) for entry in events(night, "L4")] == [("start", "0"), ("end", "0")] * 2


@pytest.mark.slow
def test_jobs_are_repeated_after_a_worker_and_a_node_are_killed(night):
    seen = [entry["event"] for entry in events(night, "A10G")]
    assert (seen.count("stuck"), seen.count("start")) == (2, 4)


@pytest.mark.slow
def test_a_gpu_type_that_the_cluster_lacks_is_an_error_not_a_hang(night):
    (job,) = result(night, "h100").jobs
    assert job.status == "error" and "no H100 node" in job.reason and "A10G, L4" in job.reason
    assert (night / "returned/status").read_text().split() == ["0", "1"]


@pytest.mark.slow
def test_the_cluster_never_tried_to_leave_loopback(night):
    assert (night / "unroutable").read_text() == "0"
