"""Scoring answers against labels, one sample at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.text.tags import EntitySpan
from trt_pipeline.records.metrics import drop
from trt_pipeline.records.placement import Size
from trt_pipeline.shapes import Array
from trt_pipeline.tasks.answers import Answer

_RESAMPLES = 400


@dataclass(frozen=True)
class Truth:
    """One sample's label. Each kind of output reads its own fields."""

    #: Its class, or the number of its query.
    category: int | None = None
    #: As COCO annotations in the photo's pixels, except that `category_id` is the model's class.
    objects: Sequence[Mapping[str, Any]] | None = None
    #: Its mask or its target picture.
    file: Path | None = None
    #: What is said or written in it.
    text: str | None = None
    #: How well its document answers its query.
    relevance: float = 0
    entities: Sequence[EntitySpan] | None = None
    #: Where the words lie that the entities were marked on, if the labels say.
    words: Sequence[range] | None = None


class Scorer(ABC):
    #: The metric that `max_drop` applies to.
    main: ClassVar[str]

    @abstractmethod
    def add(self, truth: Truth, answer: Answer) -> None: ...

    @abstractmethod
    def metrics(self) -> dict[str, float]: ...

    def by_class(self) -> dict[int, float]:
        """The main metric for each class that has labels."""
        return {}

    @abstractmethod
    def resampled(self, counts: Array) -> Array:
        """The main metric for each row of `counts`, which says how often each sample was drawn."""

    def notes(self) -> list[str]:
        """What a reader should know before comparing the metrics with published ones."""
        return []


class Sums(ABC):
    """For metrics that follow from sums over the samples. Only each sample's few counts are kept."""

    main: ClassVar[str]

    def __init__(self) -> None:
        self._counts: list[Array] = []

    @abstractmethod
    def of_totals(self, totals: Array) -> dict[str, float]: ...

    @property
    def totals(self) -> Array:
        return np.asarray(np.sum(self._counts, axis=0, dtype=np.float64))

    def add_counts(self, counts: Array) -> None:
        self._counts.append(counts.astype(np.float32))

    def metrics(self) -> dict[str, float]:
        return self.of_totals(self.totals)

    def resampled(self, counts: Array) -> Array:
        table = np.array(self._counts, np.float64)
        return np.array([self.of_totals(np.tensordot(drawn, table, 1))[self.main] for drawn in counts])


class SummingScorer(Sums, Scorer):
    @abstractmethod
    def count(self, truth: Truth, answer: Answer) -> Array: ...

    def add(self, truth: Truth, answer: Answer) -> None:
        self.add_counts(self.count(truth, answer))


def require_same_aspect(label: Path, size: Size, photo: Size) -> None:
    """A mask or a target may have another resolution than its photo, but must show the same view."""
    if abs(size[0] * photo[1] - size[1] * photo[0]) > max(2 * max(size) + 2 * max(photo), 0.02 * size[0] * photo[1]):
        raise InputError(
            f"{label} is {size[0]}x{size[1]}, and its photo is {photo[0]}x{photo[1]}. Give both the same view."
        )


def drop_interval(before: Scorer | Sums, after: Scorer | Sums, samples: int) -> tuple[float, float]:
    """A paired bootstrap: both sides are scored on the same resamples, so a hard sample counts against neither."""
    generator = np.random.default_rng(0)
    counts = np.empty((_RESAMPLES, samples), np.uint8)
    for row in counts:
        row[:] = np.bincount(generator.integers(samples, size=samples), minlength=samples)
    low, high = np.quantile(drop(before.main, before.resampled(counts), after.resampled(counts)), [0.025, 0.975])
    return float(low), float(high)
