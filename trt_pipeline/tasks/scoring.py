"""Scoring answers against labels, one sample at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from trt_pipeline.shapes import Array
from trt_pipeline.tasks.answers import Answer

_RESAMPLES = 400


@dataclass(frozen=True)
class Truth:
    """One sample's label: its class, or the objects in it."""

    category: int | None = None
    #: As COCO annotations in the photo's pixels, except that `category_id` is the model's class.
    objects: Sequence[Mapping[str, Any]] | None = None


class Scorer(ABC):
    #: The metric that `max_drop` applies to.
    main: ClassVar[str]

    @abstractmethod
    def add(self, truth: Truth, answer: Answer) -> None: ...

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """Each from 0 to 1."""

    @abstractmethod
    def by_class(self) -> dict[int, float]:
        """The main metric for each class that has labels."""

    @abstractmethod
    def resampled(self, counts: Array) -> Array:
        """The main metric for each row of `counts`, which says how often each sample was drawn."""

    def notes(self) -> list[str]:
        """What a reader should know before comparing the metrics with published ones."""
        return []


def drop_interval(before: Scorer, after: Scorer, samples: int) -> tuple[float, float]:
    """A paired bootstrap: both sides are scored on the same resamples, so a hard sample counts against neither."""
    generator = np.random.default_rng(0)
    counts = np.empty((_RESAMPLES, samples), np.uint8)
    for row in counts:
        row[:] = np.bincount(generator.integers(samples, size=samples), minlength=samples)
    low, high = np.quantile(before.resampled(counts) - after.resampled(counts), [0.025, 0.975])
    return float(low), float(high)
