"""The `suite` command, with each job in a real process."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.command import COMMAND
from tests.nightly.hooks import hook_path, is_gone, wait_for
from trt_pipeline.nightly import child

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and /proc")


def test_the_suite_carries_on_past_every_kind_of_failure(recipe, tmp_path, monkeypatch):
    code = """
        if "hangs" in request: time.sleep(600)
        if "killed" in request: os.kill(os.getpid(), 9)
        if "crashes" in request: print("the last words", flush=True); os._exit(7)
        """
    monkeypatch.setenv("PYTHONPATH", hook_path(tmp_path / "hook", code))
    (tmp_path / "suite.yaml").write_text(
        f"""
        until: check
        recipes:
          - {{recipe: {recipe}, name: hangs, timeout: 0.3s}}
          - {{recipe: {recipe}, name: killed}}
          - {{recipe: {recipe}, name: crashes}}
          - absent.yaml
          - {{recipe: {recipe}, name: inexact, set: {{check.tolerance.relative: 1e-12, precision.max_promoted: 0}}}}
          - {recipe}
        """
    )
    (tmp_path / "onnxruntime.py").write_text("raise SystemExit('a file of the same name was imported')")
    command = [sys.executable, "-c", "import sys; del sys.path[0]; from trt_pipeline.cli import main; main()"]
    done = subprocess.run([*command, "suite", "suite.yaml", "-o", "out", "--json"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1
    jobs = json.loads(done.stdout)["jobs"]
    assert [job["status"] for job in jobs] == ["timeout", "error", "error", "error", "failed", "passed"]
    for job, words in zip(jobs, ["0.3 s", "SIGKILL", "the last words", "absent.yaml", "precision"], strict=False):
        assert words in job["reason"]
    assert "export passed from the cache" in (tmp_path / "out" / jobs[-1]["log"]).read_text()
    counts = ElementTree.parse(tmp_path / "out/junit.xml").getroot().attrib
    assert (counts["errors"], counts["failures"]) == ("4", "1")


def test_a_job_that_ignores_the_timeout_is_killed_with_all_that_it_started(tmp_path, monkeypatch):
    code = f"""
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if pid := os.fork():
            with open("{tmp_path}/pid", "w") as file: file.write(str(pid))
        time.sleep(600)
        """
    monkeypatch.setenv("PYTHONPATH", hook_path(tmp_path / "hook", code))
    monkeypatch.setattr("trt_pipeline.child.GRACE_SECONDS", 0.1)
    assert child.run_child("run", tmp_path, tmp_path, [], tmp_path / "log", timeout=2).status == "timeout"
    wait_for(lambda: is_gone((tmp_path / "pid").read_text()))


def test_a_job_does_not_outlive_a_suite_that_is_killed(recipe, tmp_path, monkeypatch):
    code = f"""
        from trt_pipeline.pipeline import graph_stages
        graph_stages.export = lambda job: (open(f"{tmp_path}/{{os.getpid()}}.pid", "w").close(), time.sleep(600))
        """
    monkeypatch.setenv("PYTHONPATH", hook_path(tmp_path / "hook", code))
    (tmp_path / "suite.yaml").write_text(f"{{recipes: [{recipe}], until: check}}")
    with subprocess.Popen([*COMMAND, "suite", tmp_path / "suite.yaml", "-o", tmp_path / "out"]) as suite:
        try:
            (marker,) = wait_for(lambda: list(tmp_path.glob("*.pid")))
        finally:
            suite.kill()
    wait_for(lambda: is_gone(marker.stem))
