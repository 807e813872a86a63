"""What every stage of a run is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from trt_pipeline.bundle.manifest import Stage, StageRecord
from trt_pipeline.cache import CachedStage, RecordT, cached_stage
from trt_pipeline.errors import CheckFailed
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.model import Model
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.records.engine import Backend

T_co = TypeVar("T_co", covariant=True)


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


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    #: The bundle under construction.
    folder: Path
    backend: Backend | None
    #: Versions by package name.
    tools: Mapping[str, str]
    force: bool = False

    def cached(
        self, stage: Stage, key: Mapping[str, object], record_type: type[RecordT], produce: Callable[[Path], RecordT]
    ) -> CachedStage[RecordT]:
        """Put a stage's files into the bundle."""
        return cached_stage(stage, {**key, "tools": self.tools}, record_type, produce, self.folder, force=self.force)


@dataclass(frozen=True)
class Done(Generic[T_co]):
    """What a stage hands to later ones, and what it adds to the manifest."""

    record: StageRecord
    value: T_co
    sections: Mapping[str, object] = field(default_factory=dict)
    #: The hashes of the files that it wrote, and of those that it read from outside the bundle.
    files: Mapping[str, str] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)
    #: A failure that repeating an earlier stage may cure, so the run goes on.
    provisional: bool = False


@dataclass(frozen=True)
class Graph:
    """A graph in the bundle."""

    path: Path
    #: The hashes of its files, which stand for it in cache keys.
    files: Mapping[str, str]
    #: The graph itself, unless its stage came from the cache.
    made: Model | None = None

    @cached_property
    def _model(self) -> Model:
        return self.made or load_model(self.path)

    def load(self) -> Model:
        return self._model


def graph_path(folder: Path, stage: Stage) -> Path:
    return folder / "graphs" / f"{stage}.onnx"


def passed(result: CachedStage[RecordT], summary: str) -> StageRecord:
    return StageRecord(status="passed", cached=result.cached, summary=summary)
