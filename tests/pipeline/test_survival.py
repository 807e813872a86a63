"""Whatever happens to a run, the previous bundle stays whole and the next run succeeds."""

import resource
import signal
import subprocess

import pytest

from tests.command import COMMAND, trt_pipeline
from trt_pipeline import open_bundle, run


def start(recipe, output, *arguments):
    command = [*COMMAND, "run", recipe, "-o", output, *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("after", "sent", "status"),
    [("surgery", signal.SIGKILL, -9), ("check", signal.SIGKILL, -9), ("check", signal.SIGINT, 130)],
)
def test_a_signal_during_a_run(tiny, tmp_path, after, sent, status):
    good = run(tiny, tmp_path / "out", until="precision")
    with start(tiny, tmp_path / "out", "--force") as process:
        next(line for line in process.stderr if line.startswith(after))
        process.send_signal(sent)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == status
    assert open_bundle(tmp_path / "out").manifest == good.manifest
    assert run(tiny, tmp_path / "out", until="check").manifest.check.passed
    assert not (tmp_path / ".out.staging").exists()


def test_two_runs_at_once(tiny, tmp_path, empty_cache):
    processes = [start(tiny, tmp_path / "out", "--until", "check", "--set", f"name={name}") for name in "ab"]
    assert [process.communicate() and process.returncode for process in processes] == [0, 0]
    assert open_bundle(tmp_path / "out").manifest.name in ("a", "b")


def test_a_failed_write_loses_nothing(tiny, tmp_path, empty_cache):
    good = run(tiny, tmp_path / "out", until="precision")

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    result = trt_pipeline("run", tiny, "-o", tmp_path / "out", "--until", "check", expect=3, preexec_fn=no_room)
    assert "File too large" in result.stderr and "cache" not in result.stderr.partition("error:")[2]
    assert open_bundle(tmp_path / "out").manifest == good.manifest
    assert run(tiny, tmp_path / "out", until="check").manifest.check.passed
