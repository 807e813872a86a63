"""What the readers of label files give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trt_pipeline.inputs.source import Sample
from trt_pipeline.tasks.scoring import Truth


@dataclass(frozen=True)
class Labels:
    #: The photos to score, which may be fewer than the folder has.
    photos: Sequence[Path]
    truth: Callable[[Sample], Truth]
    warnings: list[str] = field(default_factory=list)
    #: Names for the classes, if the labels have some.
    names: dict[int, str] = field(default_factory=dict)
    #: Whether the classes are only the labels' alphabetical order, which the model's answers may refute.
    alphabetical: bool = False
