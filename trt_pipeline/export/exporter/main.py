"""Doing one job: `packages`, `survey` or `export`. The answer, or why there is none, goes to `result.json`."""

from __future__ import annotations

import json
import os
import platform
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .job import ExportError, Job, attempt

#: Each of these would otherwise install packages or report home.
_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PIP_NO_INDEX": "1",
    "POLYGRAPHY_AUTOINSTALL_DEPS": "0",
    "YOLO_AUTOINSTALL": "false",
    "YOLOv5_AUTOINSTALL": "false",
}


def main(job_path: Path, folder: Path) -> None:
    job = json.loads(job_path.read_text(encoding="utf-8"))
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(_ENVIRONMENT)
    try:
        result = _packages(job) if job["task"] == "packages" else _run(job, folder)
    except ExportError as refusal:
        _write(folder, {"error": str(refusal), "key": refusal.key, "host": refusal.host})
        raise
    _write(folder, result)


def _run(job: Job, folder: Path) -> Any:
    with attempt(f"importing {job['framework']}", "Install it again.", host=True):
        framework = import_module(f"{__package__}.from_{job['framework']}")
    with attempt("the export", ""):
        return framework.survey(job) if job["task"] == "survey" else framework.export(job, folder)


def _packages(job: Job) -> dict[str, Any]:
    """What is installed, without importing any of it."""
    versions = {"python": platform.python_version()}
    for name in job["distributions"]:
        if found := next(iter(metadata.distributions(name=name)), None):
            versions[name] = found.version
    return {"versions": versions, "missing": [name for name in job["modules"] if not find_spec(name)]}


def _write(folder: Path, result: Any) -> None:
    (folder / "result.json").write_text(json.dumps(result), encoding="utf-8")
