"""What every kind of output provides. A module of this package that defines `KIND` adds one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from trt_pipeline.records.comparison import Comparison
from trt_pipeline.shapes import Tensors
from trt_pipeline.text import format_number

if TYPE_CHECKING:
    from trt_pipeline.tasks.answers import Answer
    from trt_pipeline.tasks.scoring import Scorer

Metrics = Mapping[str, float]


@dataclass(frozen=True)
class Measure:
    """One of the figures in a comparison."""

    label: str
    #: An error is 0 when all is well, and a similarity 1.
    sense: Literal["error", "similarity", "count"] = "error"
    #: The error that reordered FP32 arithmetic accounts for. Nightly gates ignore a measure that has none.
    noise: float | None = None
    #: How a one-line summary shows it, if it does.
    brief: str = ""

    def worst(self, values: Sequence[float]) -> float:
        return sum(values) if self.sense == "count" else min(values) if self.sense == "similarity" else max(values)

    def spell(self, value: float) -> str:
        # Three digits would show every good similarity as 1.
        return f"{value:.7g}" if self.sense == "similarity" else format_number(value)

    def error(self, value: float) -> float:
        return 1 - value if self.sense == "similarity" else value


class Task(ABC):
    """One output, or several that belong together, and what they are for."""

    kind: ClassVar[str]
    measures: dict[str, Measure]
    #: The measure that stands for the others in a table of runs.
    main_measure: ClassVar[str]
    #: Whether the report draws the final graph's answers beside the reference's.
    drawn: ClassVar[bool] = False
    #: What comparisons call it.
    name: str
    outputs: tuple[str, ...]
    #: Tensors that only the reference gives, which help to judge the outputs.
    context: tuple[str, ...] = ()
    #: Why the outputs have no row for each sample, if their kind says so.
    unbatched: str = ""

    @property
    def class_count(self) -> int:
        """How many classes it tells apart, or 0 if it has none or their number is unknown."""
        return 0

    @abstractmethod
    def compare(self, expected: Tensors, actual: Tensors) -> Comparison: ...

    @abstractmethod
    def limits(self, metrics: Metrics) -> dict[str, float]:
        """The limit on each of a comparison's measures that has one."""

    @abstractmethod
    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        """What the outputs say about each sample of their batch."""

    def is_readable(self, expected: Tensors, actual: Tensors, samples: int) -> bool:
        """Whether `answers` can take outputs that may be wrong in any way."""
        return all(name in actual and actual[name].shape == expected[name].shape for name in self.outputs)

    def scorer(self) -> Scorer | None:
        """Something to score answers against labels, if this kind has a standard metric."""
        return None

    def doubts(self, expected: Tensors, samples: Sequence[str]) -> dict[str, list[str]]:
        """The samples on which agreeing says less than it seems to, by the end of a sentence about them."""
        return {}

    def empty_warning(self) -> str:
        return f'output "{self.name}" was all zeros for every sample, and agreeing on that is not evidence.'

    def problems(self, metrics: Metrics) -> list[str]:
        found = []
        for name, limit in self.limits(metrics).items():
            measure, value = self.measures[name], metrics[name]
            if not (value >= limit if measure.sense == "similarity" else value <= limit):
                side = "under" if measure.sense == "similarity" else "over"
                found.append(f"{measure.label} is {_apart(value, limit)}, {side} the limit of {limit:g}")
        return found

    def excess(self, comparison: Comparison) -> float:
        """The error as a multiple of what the limits allow, to guide a search. Over 1 fails."""
        metrics = comparison.metrics
        if not metrics:
            return 0.0 if comparison.passed else math.inf
        return max((self._share(name, metrics[name], limit) for name, limit in self.limits(metrics).items()), default=0)

    def _share(self, name: str, value: float, limit: float) -> float:
        error, allowed = map(self.measures[name].error, (value, limit))
        if error <= 0 or allowed <= 0:
            return 0.0 if error <= 0 else 1 + error
        # One minus a cosine grows with the square of the error.
        return math.sqrt(error / allowed) if name == "cosine" else error / allowed

    def pool(self, comparisons: Sequence[Comparison], weights: Sequence[int]) -> Comparison:
        """One verdict for many batches, from the totals of their counts and the means of their other measures."""
        if broken := next((item for item in comparisons if not item.passed and not item.metrics), None):
            return broken
        metrics = {}
        for name in dict.fromkeys(name for item in comparisons for name in item.metrics):
            pairs = [(c.metrics[name], w) for c, w in zip(comparisons, weights, strict=True) if name in c.metrics]
            mean = sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
            metrics[name] = sum(value for value, _ in pairs) if self.measures[name].sense == "count" else mean
        return self.verdict(metrics, empty=all(item.empty for item in comparisons))

    def verdict(self, metrics: dict[str, float], *, empty: bool) -> Comparison:
        problem = "; ".join(self.problems(metrics))
        return Comparison(output=self.name, passed=not problem, metrics=metrics, problem=problem, empty=empty)


def _apart(value: float, limit: float) -> str:
    """With enough digits to tell it from the limit that it missed."""
    return next((text for digits in range(3, 17) if float(text := f"{value:.{digits}g}") != limit), str(value))
