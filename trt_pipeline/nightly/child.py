"""Running a job in a process of its own, so that a hang or a crash costs only that job."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trt_pipeline.child import run_program


@dataclass(frozen=True)
class JobExit:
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
) -> JobExit:
    """Call the pipeline's `command` with these arguments and `options`, appending what it prints to `log`."""
    log.parent.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    arguments = {"source": str(source), "output": str(output), "overrides": list(overrides), "options": options}
    with (
        tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch,
        log.open("a", buffering=1, encoding="utf-8") as log_file,
    ):
        request = {"command": command, **arguments}
        ended = run_program("trt_pipeline.nightly.worker", request, Path(scratch), log_file.write, timeout=timeout)
    if ended.status is None:
        return JobExit("timeout", None, f"it was stopped after its timeout of {timeout:g} s.", timeout)
    seconds, result = time.monotonic() - started, ended.result or {"error": ended.explain("its process")}
    if "error" in result:
        return JobExit("error", None, result["error"], seconds)
    return JobExit("bundle", Path(result["bundle"]), "", seconds)
