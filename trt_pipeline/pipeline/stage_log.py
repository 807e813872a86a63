"""Performing stages in order, and keeping the manifest of what they did."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from trt_pipeline import progress
from trt_pipeline.bundle.manifest import Manifest, Stage, StageRecord
from trt_pipeline.errors import CheckFailed
from trt_pipeline.pipeline.job import Done, Observer

T = TypeVar("T")


class _Stop(Exception):
    """A stage failed, or the run was to end before it."""


class StageLog:
    def __init__(self, manifest: Manifest, folder: Path, stages: Sequence[Stage], observer: Observer) -> None:
        self.manifest, self.stages = manifest, stages
        self._folder, self._observer = folder, observer
        self._written: dict[Stage, Mapping[str, str]] = {}
        self._announced: set[Stage] = set()

    @contextmanager
    def running(self) -> Iterator[None]:
        """The block ends at the first stage that fails or is not wanted."""
        with progress.listening(self._observer.stage_progressed), suppress(_Stop):
            yield
        skipped = StageRecord(status="not_run", reason=f"the {self.manifest.failed_stage} stage failed")
        for stage in (stage for stage in self.stages if stage not in self._announced):
            if stage not in self._written:
                self._observer.stage_started(stage)
                self.manifest = self.manifest.with_stage(stage, skipped)
            self._announce(stage)

    def perform(self, stage: Stage, work: Callable[[], Done[T]]) -> T:
        """A stage that is performed again replaces what it did before."""
        if stage not in self.stages:
            raise _Stop
        self._observer.stage_started(stage)
        self._discard(stage)
        started = time.perf_counter()
        try:
            done = work()
        except CheckFailed as error:
            self._enter(stage, Done(StageRecord(status="failed", reason=str(error)), None, {stage: None}), started)
            raise _Stop from error
        self._enter(stage, done, started)
        if done.record.status == "failed" and not done.provisional:
            raise _Stop
        return done.value

    def _enter(self, stage: Stage, done: Done[object], started: float) -> None:
        record = done.record.model_copy(update={"seconds": round(time.perf_counter() - started, 3)})
        self._written[stage] = done.files
        self.manifest = self.manifest.with_stage(
            stage,
            record,
            files={**self.manifest.files, **done.files},
            inputs={**self.manifest.inputs, **done.inputs},
            **{name: section for name, section in done.sections.items() if name in Manifest.model_fields},
        )
        if not done.provisional:
            self._announce(stage)

    def _discard(self, stage: Stage) -> None:
        stale = self._written.pop(stage, {})
        for name in stale:
            (self._folder / name).unlink()
        kept = {name: digest for name, digest in self.manifest.files.items() if name not in stale}
        self.manifest = self.manifest.model_copy(update={"files": kept})

    def _announce(self, stage: Stage) -> None:
        self._announced.add(stage)
        self._observer.stage_finished(stage, self.manifest.stages[stage])
