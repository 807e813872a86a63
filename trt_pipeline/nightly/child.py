"""Running a job in a process of its own, so that a hang or a crash costs only that job."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trt_pipeline.crashes import explain_crash, last_line
from trt_pipeline.storage import write_text

#: How long a job has to clean up after being told to stop.
GRACE_SECONDS = 10
#: Imports this very copy of the package. With `-m`, files in the user's working directory would hide modules.
_START = """\
import sys
home = sys.argv.pop(1)
sys.path[:] = [home] * (home not in sys.path) + list(filter(None, sys.path))
from trt_pipeline.nightly.worker import main
main()
"""


@dataclass(frozen=True)
class Outcome:
    """How a job's process ended. A bundle whose stage failed is still a bundle."""

    status: Literal["bundle", "error", "timeout", "not_run"]
    bundle: Path | None = None
    reason: str = ""
    seconds: float = 0.0


def run_child(
    command: Literal["run", "rebuild"],
    source: Path,
    output: Path,
    overrides: Sequence[str],
    log: Path,
    timeout: float,
    **options: object,
) -> Outcome:
    """Call the pipeline's `command` with these arguments and `options`, appending what it prints to `log`."""
    log.parent.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch, log.open("ab") as log_file:
        request, answer = Path(scratch, "request.json"), Path(scratch, "answer.json")
        arguments = {"source": str(source), "output": str(output), "overrides": list(overrides), "options": options}
        write_text(request, json.dumps({"command": command, "answer": str(answer), **arguments}))
        # The child leaves when its stdin closes, as it does even if this process is killed outright.
        with subprocess.Popen(
            [sys.executable, "-c", _START, str(Path(__file__).parents[2]), str(request)],
            stdin=subprocess.PIPE,
            stdout=log_file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as child:
            try:
                child.wait(timeout)
            except subprocess.TimeoutExpired:
                return Outcome("timeout", None, f"it was stopped after its timeout of {timeout:g} s.", timeout)
            finally:
                _stop(child)
        if answer.exists():
            said = json.loads(answer.read_bytes())
        else:
            said = {"error": explain_crash("its process", child.returncode, last_output=last_line(log))}
    seconds = time.monotonic() - started
    if "error" in said:
        return Outcome("error", None, said["error"], seconds)
    return Outcome("bundle", Path(said["bundle"]), "", seconds)


def kill_group(leader: int) -> None:
    """Kill a job's process with all that it started."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def _stop(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        child.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_SECONDS)
        finally:
            kill_group(child.pid)
