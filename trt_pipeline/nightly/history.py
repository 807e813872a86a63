"""The history: one line of JSON for each run, only ever appended."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from trt_pipeline.nightly.results import HistoryEntry, SuiteResult


def append_run(path: Path, result: SuiteResult) -> None:
    entry = HistoryEntry(suite=result.name, run=result.run, started=result.started, jobs=list(result.jobs))
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")), path.open("a+b") as file:
        if size := file.tell():
            file.seek(size - 1)
            if file.read() != b"\n":  # a crash cut the last line short
                file.write(b"\n")
        file.write(entry.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def read_runs(path: Path, suite: str) -> list[HistoryEntry]:
    """A suite's runs, oldest first. A resumed run's last line counts. Torn lines and later formats are passed over."""
    runs = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValidationError):
            entry = HistoryEntry.model_validate_json(line)
            if entry.suite == suite:
                runs[entry.run] = entry
    return list(runs.values())
