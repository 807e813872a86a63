"""The state of one run, which each stage reads and adds to."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trt_pipeline.bundle.manifest import Manifest, Stage, StageRecord
from trt_pipeline.cache import RecordT, Result, cached_stage
from trt_pipeline.errors import CheckFailed
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.model import Model
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.surgery import PassRecord, Refusal
from trt_pipeline.schema import Record
from trt_pipeline.shapes import TensorSpec


class Observer:
    """Told how a run is going. Subclass it and override what you need."""

    def stage_started(self, stage: Stage) -> None: ...

    def stage_progressed(self, phase: str, done: int, total: int) -> None: ...

    def stage_finished(self, stage: Stage, record: StageRecord) -> None: ...


class StageFailed(CheckFailed):
    """A stage found a real difference. `bundle` is the folder with the evidence."""

    def __init__(self, message: str, bundle: Path) -> None:
        super().__init__(message)
        self.bundle = bundle


class EditedGraph(Record):
    """What later stages need to know of the graph after surgery, without loading it."""

    passes: list[PassRecord]
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    unsupported: list[Refusal]
    needs_plugin_library: bool
    narrow_type: str | None
    """`fp16` or `bf16`, if the source already computes in that type."""


@dataclass
class Job:
    recipe: Recipe
    #: The bundle under construction.
    folder: Path
    manifest: Manifest
    backend: Backend | None
    observer: Observer = field(default_factory=Observer)
    force: bool = False
    #: Set by the surgery stage.
    edited: EditedGraph = field(init=False)
    models: dict[Stage, Model] = field(default_factory=dict)
    #: The hashes of what each stage wrote, which stand for it in later stages' cache keys.
    written: dict[Stage, dict[str, str]] = field(default_factory=dict)

    def model(self, stage: Stage) -> Model:
        """The graph as `stage` left it. It is read from the bundle if that stage came from the cache."""
        if stage not in self.models:
            self.models[stage] = load_model(graph_path(self.folder, stage))
        return self.models[stage]

    def update(self, **sections: Any) -> None:
        self.manifest = self.manifest.model_copy(update=sections)

    def cached(
        self, stage: Stage, key: Mapping[str, object], record_type: type[RecordT], produce: Callable[[Path], RecordT]
    ) -> Result[RecordT]:
        """Put a stage's files into the bundle, in place of any that it put there before."""
        stale = self.written.pop(stage, {})
        for name in stale:
            (self.folder / name).unlink()
        self.models.pop(stage, None)
        key = {**key, "tools": self.manifest.tools}
        result = cached_stage(stage, key, record_type, produce, self.folder, force=self.force)
        self.written[stage] = result.files
        self.update(files={name: sha for name, sha in self.manifest.files.items() if name not in stale} | result.files)
        return result

    def perform(self, stage: Stage, work: Callable[[Job], StageRecord]) -> StageRecord:
        self.observer.stage_started(stage)
        started = time.perf_counter()
        try:
            record = work(self)
        except CheckFailed as error:
            record = StageRecord(status="failed", reason=str(error))
        record = record.model_copy(update={"seconds": round(time.perf_counter() - started, 3)})
        self.manifest = self.manifest.with_stage(stage, record)
        self.observer.stage_finished(stage, record)
        return record


def graph_path(folder: Path, stage: Stage) -> Path:
    return folder / "graphs" / f"{stage}.onnx"
