"""An output of no particular kind, compared as a whole and column by column. Other single outputs build on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import JsonValue

from trt_pipeline.oracle.metrics import distances, finite, incomparable
from trt_pipeline.records.comparison import Comparison, Limits, OutputKind
from trt_pipeline.shapes import Array, Shape, Tensors, format_shape
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.columns import column_errors, column_limit
from trt_pipeline.tasks.task import Measure, Metrics, Task

Settings = dict[str, JsonValue]


@dataclass(frozen=True)
class Evidence:
    """What is known of a floating-point output when its kind is decided."""

    name: str
    #: The reference's values for some batches of samples.
    batches: Sequence[Array]
    #: Whether some columns are on a smaller scale than the others.
    uneven: bool = False
    #: How many classes the model or the recipe names.
    classes: int = 0
    #: The shape of the input that takes images, for the first of the batches.
    image: Shape | None = None

    @property
    def rows(self) -> Array | None:
        """All the samples' vectors, if the output is one for each sample."""
        widths = {batch.shape[1:] for batch in self.batches}
        if len(widths) != 1 or sum(size > 1 for size in next(iter(widths))) != 1:
            return None
        return np.concatenate([as_rows(batch) for batch in self.batches])


class Tensor(Task):
    kind = "tensor"
    measures = {
        "relative": Measure("relative error", noise=1e-5, brief="relative error {:.2g}"),
        "column": Measure("worst column's error"),
        "absolute": Measure("absolute error"),
        "cosine": Measure("cosine similarity", "similarity", noise=1e-6, brief="cosine {:.6f}"),
        "agreement": Measure("agreement", "similarity", noise=0),
    }
    main_measure = "relative"
    #: Kinds are asked to recognise an output in this order.
    turn: ClassVar[int] = 100
    #: The default limits of an INT8 or FP8 graph, over all samples together.
    quantised: ClassVar[Limits] = Limits(relative=0.15)

    def __init__(self, name: str, tolerance: Limits, found: OutputKind | None = None) -> None:
        self.name, self.outputs, self.tolerance = name, (name,), tolerance
        self.found = found or OutputKind(kind=self.kind)

    @classmethod
    def recognise(cls, evidence: Evidence) -> bool:
        return True

    @classmethod
    def settings(cls, evidence: Evidence) -> Settings | None:
        """What to store for later comparisons, or `None` if the output cannot be of this kind."""
        return {}

    @property
    def judges_answers(self) -> bool:
        """Whether it has a measure that an offset shared by all samples cannot flatter."""
        return False

    def compare(self, expected: Tensors, actual: Tensors) -> Comparison:
        wanted, got = expected[self.name], actual[self.name]
        if problem := incomparable(wanted, got):
            return Comparison(output=self.name, passed=False, problem=problem)
        discrete = wanted.dtype.kind in "biuOSU"
        metrics = self._agreement(wanted, got) if discrete else self.measure(wanted, got)
        return self.verdict(metrics, empty=not (wanted.any() or got.any()))

    def measure(self, expected: Array, actual: Array) -> dict[str, float]:
        metrics = dict(zip(("relative", "absolute"), distances(expected, actual), strict=True))
        if not expected.size:
            return metrics
        if (axis := self.found.column_axis) is not None and expected.shape[axis : axis + 1] == (self.found.columns,):
            metrics["column"] = float(column_errors(expected, actual, axis, self.found.column_scales).max())
        if self.tolerance.cosine is not None or self.tolerance.top_k:
            width = expected.shape[-1] if expected.ndim else 1
            wanted, got = (array.astype(np.float64).reshape(-1, width) for array in (expected, actual))
            if self.tolerance.cosine is not None:
                metrics["cosine"] = worst_cosine(wanted, got)
            if self.tolerance.top_k:
                metrics["agreement"] = _top_k_agreement(wanted, got, min(self.tolerance.top_k, width))
        return metrics

    def limits(self, metrics: Metrics) -> dict[str, float]:
        limits = self.implied_limits(self.tolerance.relative) if self.tolerance.relative is not None else {}
        limits |= self.tolerance.model_dump(exclude_none=True)
        return {name: limits[name] for name in self.measures if name in limits and name in metrics}

    def implied_limits(self, relative: float) -> dict[str, float]:
        """What a limit on the relative error asks of the other measures, unless they have limits of their own."""
        return {"column": column_limit(relative, self.found.columns)} if self.found.columns else {}

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        values = outputs[self.name]
        rows = list(values) if values.shape[:1] == (samples,) else [values] * samples
        return [Values(self.name, np.asarray(row)) for row in rows]

    def _agreement(self, expected: Array, actual: Array) -> dict[str, float]:
        same = expected == actual
        if self.tolerance.absolute is not None and expected.dtype.kind in "iu":
            same = np.abs(expected.astype(np.float64) - actual) <= self.tolerance.absolute
        return {"agreement": float(np.mean(same)) if expected.size else 1.0}


@dataclass(frozen=True)
class Values(Answer):
    name: str
    values: Array

    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        numeric = self.values.dtype.kind not in "biuOSU"
        return {"outputs": {self.name: (self.values.astype(np.float64) if numeric else self.values).tolist()}}

    def lines(self, names: ClassNames) -> list[str]:
        first = ", ".join(f"{value:.4g}" for value in self.values.reshape(-1)[:6].astype(np.float64))
        return [f"{self.name} {format_shape(self.values.shape)}: {first}{', ...' * (self.values.size > 6)}"]


def compare_arrays(name: str, expected: Array, actual: Array, tolerance: Limits) -> Comparison:
    """As a whole, for tensors that are no model's answers."""
    return Tensor(name, tolerance).compare({name: expected}, {name: actual})


def as_rows(values: Array) -> Array:
    return values.astype(np.float64).reshape(len(values), -1)


def worst_cosine(wanted: Array, got: Array) -> float:
    wanted, got = finite(wanted), finite(got)
    lengths = np.linalg.norm(wanted, axis=1) * np.linalg.norm(got, axis=1)
    both_zero = ~(wanted.any(axis=1) | got.any(axis=1))
    cosines = np.einsum("ij,ij->i", wanted, got) / np.where(lengths > 0, lengths, 1)
    return float(np.where(both_zero, 1.0, cosines).min())


def _top_k_agreement(wanted: Array, got: Array, k: int) -> float:
    """The share of `got`'s top k that the reference also ranks that high. Exact ties count as agreeing."""
    cutoff = np.partition(wanted, -k, axis=1)[:, [-k]]
    chosen = np.argpartition(got, -k, axis=1)[:, -k:]
    return float(np.mean(np.take_along_axis(wanted, chosen, axis=1) >= cutoff))


KIND = Tensor
