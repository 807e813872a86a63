"""What every kind of output provides. A module of this package that defines `KIND` adds one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from trt_pipeline.records.comparison import Comparison
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.tally import CHANCE, Tallied, Tally, worst_class
from trt_pipeline.text import format_number

if TYPE_CHECKING:
    from trt_pipeline.tasks.answers import Answer, ClassNames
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
    #: Whether many batches together have its mean. If not, they have its worst value.
    averaged: bool = True

    def worst(self, values: Sequence[float]) -> float:
        return sum(values) if self.sense == "count" else min(values) if self.sense == "similarity" else max(values)

    def spell(self, value: float) -> str:
        # Three digits would show every good similarity as 1.
        return f"{value:.7g}" if self.sense == "similarity" else format_number(value)

    def error(self, value: float) -> float:
        return 1 - value if self.sense == "similarity" else value


TOP_CLASS = Measure("share of top classes kept", "similarity", noise=0, brief="top class {:.1%}")
EACH_CLASS = Measure("share that the worst class keeps", "similarity", noise=0)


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

    @property
    def overlays(self) -> bool:
        """Whether `infer` can draw its answers on the photo."""
        return self.drawn

    @property
    def files(self) -> tuple[str, ...]:
        """The endings of those that `Answer.files` gives."""
        return ()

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

    def scorer(self, names: ClassNames) -> Scorer | None:
        """Something to score answers against labels, if this kind has a standard metric."""
        return None

    def warnings(self, expected: Tensors, samples: Sequence[str]) -> dict[str, list[str]]:
        """The samples on which agreeing says less than it seems to, by the end of a sentence about them."""
        return {}

    def is_empty(self, outputs: Tensors) -> bool:
        return not any(outputs[name].any() for name in self.outputs)

    def missing_evidence(self, expected: Tensors, *, quantised: bool) -> str:
        """What is wrong with the samples if all are like this batch, because a ruined graph would agree on it."""
        return ""

    def empty_warning(self) -> str:
        return f'output "{self.name}" was all zeros for every sample, and agreeing on that is not evidence.'

    def missed(self, metrics: Metrics) -> dict[str, float]:
        """The limits that are not met."""

        def is_met(name: str, limit: float) -> bool:
            return metrics[name] >= limit if self.measures[name].sense == "similarity" else metrics[name] <= limit

        return {name: limit for name, limit in self.limits(metrics).items() if not is_met(name, limit)}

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
        """One verdict for many batches, from the totals of their counts and tallies and the means of other measures."""
        if broken := next((item for item in comparisons if not item.passed and not item.metrics), None):
            return broken
        metrics = {}
        for name in dict.fromkeys(name for item in comparisons for name in item.metrics):
            pairs = [(c.metrics[name], w) for c, w in zip(comparisons, weights, strict=True) if name in c.metrics]
            mean = sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
            measure = self.measures[name]
            is_mean = measure.averaged and measure.sense != "count"
            metrics[name] = mean if is_mean else measure.worst([value for value, _ in pairs])
        metrics.pop("each_class", None)
        tallies = [item.tally for item in comparisons if isinstance(item, Tallied)]
        return self.verdict(metrics, empty=all(item.empty for item in comparisons), tallies=tallies)

    def as_part(self, pooled: Comparison, samples: int) -> Comparison:
        """The verdict on a part of the samples. It leaves out the counts that only chance may have put over a limit."""
        if not pooled.metrics:
            return pooled
        unsure = self.within_chance(pooled.metrics, samples)
        metrics = {name: value for name, value in pooled.metrics.items() if name not in unsure}
        if "each_class" in self.missed(metrics):  # only the tallies could name the class again
            return pooled
        return self.verdict(metrics, empty=pooled.empty)

    def within_chance(self, metrics: Metrics, samples: int) -> set[str]:
        """The measures that count answers, and that on so few samples do not show a limit to be missed."""
        spare = CHANCE / math.sqrt(samples)
        counted = {name for name in metrics if self.measures[name].noise == 0 and name != "each_class"}
        return counted - self.missed({name: metrics[name] + spare for name in counted}).keys()

    def verdict(self, metrics: dict[str, float], *, empty: bool, tallies: Sequence[Tally] = ()) -> Comparison:
        if worst := worst_class(tallies):
            metrics = metrics | {"each_class": worst.kept}
        problems = []
        for name, limit in self.missed(metrics).items():
            measure = self.measures[name]
            if worst and name == "each_class":
                lost = f"class {worst.index} loses {worst.lost} of its {worst.given} answers"
                problems.append(f"{lost}, which is beyond chance if each class is to keep {limit:g}")
            else:
                side = "under" if measure.sense == "similarity" else "over"
                problems.append(f"{measure.label} is {_apart(metrics[name], limit)}, {side} the limit of {limit:g}")
        problem = "; ".join(problems)
        return Comparison(output=self.name, passed=not problem, metrics=metrics, problem=problem, empty=empty)


def _apart(value: float, limit: float) -> str:
    """With enough digits to tell it from the limit that it missed."""
    return next((text for digits in range(3, 17) if float(text := f"{value:.{digits}g}") != limit), str(value))
