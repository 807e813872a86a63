"""Promoting bundles to baselines."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from trt_pipeline.bundle.publish import own_files, publish, staging
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.nightly.results import JobResult
from trt_pipeline.storage import copy_file


def is_named(job: str, patterns: Sequence[str]) -> bool:
    return any(job == pattern or fnmatchcase(job, pattern) for pattern in patterns)


def is_promotable(job: JobResult, promote: bool, accept: Sequence[str]) -> bool:
    """A job that did not pass its gates must be asked for by name. One that failed a stage never is."""
    if is_named(job.name, accept):
        return job.status in ("passed", "inconclusive", "regressed")
    return promote and job.status == "passed"


def promote_bundle(source: Path, baseline: Path) -> None:
    with staging(baseline) as folder:
        copy_files(open_bundle(source), folder)
        publish(folder, baseline)


def copy_files(bundle: Bundle, folder: Path) -> None:
    for name in own_files(bundle.path):
        copy_file(bundle.file(name), folder / name)
