"""What a reader of labels is given, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trt_pipeline.evaluate.classes import ModelClasses
from trt_pipeline.inputs.source import Sample
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.tasks.scoring import Truth


@dataclass(frozen=True)
class Labels:
    #: What to score: files, which may be fewer than the folder has, or sentences.
    samples: Sequence[Sample]
    truth: Callable[[Sample], Truth]
    warnings: list[str] = field(default_factory=list)
    #: Names for the classes, if the labels have some.
    names: dict[int, str] = field(default_factory=dict)
    #: Whether the classes are only the labels' alphabetical order, which the model's answers may refute.
    alphabetical: bool = False


@dataclass(frozen=True)
class LabelReader:
    #: The format, as an error names it.
    description: str
    #: The kinds of output that it labels.
    kinds: tuple[str, ...]
    accepts: Callable[[EvaluateOptions], bool]
    read: Callable[[EvaluateOptions, ModelClasses], Labels]
    #: The files that it reads, given `evaluate.labels`.
    files: Callable[[Path], Sequence[Path]] = lambda path: [path]
