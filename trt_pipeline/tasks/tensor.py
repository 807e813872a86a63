"""An output of no particular kind, compared as a whole and column by column. Other single outputs build on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import JsonValue

from trt_pipeline.oracle.metrics import distances, finite, incomparable
from trt_pipeline.records.comparison import Comparison, OutputKind, Tolerance
from trt_pipeline.shapes import Array, Tensors, format_shape
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.columns import column_errors, column_limit
from trt_pipeline.tasks.padding import mask_name
from trt_pipeline.tasks.tally import Tallied, Tally
from trt_pipeline.tasks.task import EACH_CLASS, Measure, Metrics, Task

#: Where the answers themselves are compared, the norm only guards against gross faults, and may be this much larger.
_NORM_BESIDE_ANSWERS = 5
#: A graph that is held to this has no rounding to excuse.
_FP32_LIMIT = 1e-4
#: Any one step of a sequence may have this many times the error of them all.
_WORST_STEP = 2


class Tensor(Task):
    kind = "tensor"
    measures = {
        "relative": Measure("relative error", noise=1e-5, brief="relative error {:.2g}"),
        "column": Measure("worst column's error"),
        "drift": Measure("worst step's error", noise=1e-4, averaged=False, brief="worst step {:.2g}"),
        "absolute": Measure("absolute error", averaged=False),
        "cosine": Measure("cosine similarity", "similarity", noise=1e-6, brief="cosine {:.6f}"),
        "agreement": Measure("agreement", "similarity", noise=0, brief="agreement {:.1%}"),
        "each_class": EACH_CLASS,
    }
    main_measure = "relative"
    #: The default limits of an INT8 or FP8 graph, over all samples together.
    quantised: ClassVar[Tolerance] = Tolerance(relative=0.15, agreement=0.9)
    #: Whether one batch holds enough answers to judge each class. Otherwise only pooling does.
    classes_by_batch: ClassVar[bool] = True

    def __init__(self, name: str, tolerance: Tolerance, found: OutputKind | None = None) -> None:
        self.name, self.outputs, self.tolerance = name, (name,), tolerance
        self.found = found or OutputKind(kind=self.kind)

    @property
    def judges_answers(self) -> bool:
        """Whether it has a measure that an offset shared by all samples cannot flatter."""
        return False

    def default_tolerance(self, relative: float) -> Tolerance:
        """For a float graph, whose precision allows this error."""
        return Tolerance(relative=relative)

    def compare(self, expected: Tensors, actual: Tensors) -> Comparison:
        wanted, got = expected[self.name], actual[self.name]
        if problem := incomparable(wanted, got):
            return Comparison(output=self.name, passed=False, problem=problem)
        real = expected.get(mask_name(self.name))
        metrics, tally = self.count(wanted, got, None)
        if not is_discrete(wanted):
            metrics = self.measure(wanted, got) | metrics
        if real is not None:
            apart, tally = self.count(wanted, got, real)
            if not is_discrete(wanted):
                apart |= self._errors(*(np.where(real, side, side.dtype.type(0)) for side in (wanted, got)))
            metrics |= {name: self.measures[name].worst([metrics[name], value]) for name, value in apart.items()}
        tallies = [tally] if tally and self.classes_by_batch else []
        comparison = self.verdict(metrics, empty=not (wanted.any() or got.any()), tallies=tallies)
        return Tallied.of(comparison, tally) if tally else comparison

    def measure(self, expected: Array, actual: Array) -> dict[str, float]:
        """The errors of floating-point values."""
        metrics = self._errors(expected, actual)
        if expected.size and self.tolerance.cosine is not None:
            metrics["cosine"] = worst_cosine(_along_last_axis(expected), _along_last_axis(actual))
        return metrics

    def count(self, expected: Array, actual: Array, real: Array | None) -> tuple[dict[str, float], Tally | None]:
        """The shares of answers that agree, and what each class lost. `real` marks the tokens to count, if not all."""
        chosen = np.broadcast_to(True if real is None else real, expected.shape)
        if is_discrete(expected):
            same = self.agreeing(expected, actual)[chosen]
            return {"agreement": float(np.mean(same)) if same.size else 1.0}, None
        if not (self.tolerance.top_k and expected.size):
            return {}, None
        rows = np.atleast_1d(chosen).any(axis=-1).reshape(-1)
        wanted, got = _along_last_axis(expected)[rows], _along_last_axis(actual)[rows]
        return {"agreement": _top_k_agreement(wanted, got, min(self.tolerance.top_k, wanted.shape[1]))}, None

    def agreeing(self, expected: Array, actual: Array) -> Array:
        """Which elements of a discrete output do."""
        if self.tolerance.absolute is not None and expected.dtype.kind in "iu":
            return np.asarray(np.abs(expected.astype(np.float64) - actual) <= self.tolerance.absolute)
        return np.asarray(expected == actual)

    def measurable(self, examples: Sequence[Array]) -> set[str]:
        """The limits that can act on this output, of which `examples` are some batches."""
        if is_discrete(examples[0]):
            return {"agreement", "absolute"} if examples[0].dtype.kind in "iu" else {"agreement"}
        limits = {"relative", "absolute", "cosine"} | ({"column"} if self.found.columns else set())
        if self.tolerance.top_k and any(batch.shape[-1:] > (self.tolerance.top_k,) for batch in examples):
            limits |= {"top_k", "agreement"}
        return limits

    def limits(self, metrics: Metrics) -> dict[str, float]:
        limits = self.default_limits() | self.tolerance.model_dump(exclude_none=True)
        return {name: limits[name] for name in self.measures if name in limits and name in metrics}

    def default_limits(self) -> dict[str, float]:
        """Those that follow from the limits that are set."""
        return self.implied_limits(self.tolerance.relative) if self.tolerance.relative is not None else {}

    def implied_limits(self, relative: float) -> dict[str, float]:
        """What a limit on the relative error asks of the other measures, unless they have limits of their own."""
        columns = {"column": column_limit(relative, self.found.columns)} if self.found.columns else {}
        return columns | {"drift": _WORST_STEP * relative}

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        """An output with no batch axis belongs whole to each sample."""
        values, axis = outputs[self.name], self.found.batch_axis
        rows = [values] * samples if axis is None else list(np.moveaxis(values, axis, 0))
        tokens = tuple(own if axis is None or own < axis else own - 1 for own in self.found.token_axes)
        return [Values(self.name, np.asarray(row), tokens) for row in rows]

    def _errors(self, expected: Array, actual: Array) -> dict[str, float]:
        metrics = dict(zip(("relative", "absolute"), distances(expected, actual), strict=True))
        axis = self.found.column_axis
        if expected.size and axis is not None and expected.shape[axis : axis + 1] == (self.found.columns,):
            metrics["column"] = float(column_errors(expected, actual, axis, self.found.column_scales).max())
        return metrics


@dataclass(frozen=True)
class Values(Answer):
    name: str
    values: Array
    token_axes: tuple[int, ...] = ()

    def unpadded(self, tokens: range) -> Values:
        values = self.values
        for axis in self.token_axes:
            values = values.take(tokens, axis)
        return Values(self.name, values) if self.token_axes else self

    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        numeric = not is_discrete(self.values)
        return {"outputs": {self.name: (self.values.astype(np.float64) if numeric else self.values).tolist()}}

    def lines(self, names: ClassNames) -> list[str]:
        first = ", ".join(f"{value:.4g}" for value in self.values.reshape(-1)[:6].astype(np.float64))
        more = ", ..." if self.values.size > 6 else ""
        return [f"{self.name} {format_shape(self.values.shape)}: {first}{more}"]


def by_answers(relative: float, top_class: float | None = None) -> Tolerance:
    """The defaults of a kind whose own measure decides, so that no layer goes to FP32 for a norm alone."""
    norm = relative * _NORM_BESIDE_ANSWERS if relative > _FP32_LIMIT else relative
    return Tolerance(relative=norm, tie=relative, top_class=top_class)


def compare_arrays(name: str, expected: Array, actual: Array, tolerance: Tolerance) -> Comparison:
    """As a whole, for tensors that are no model's answers."""
    return Tensor(name, tolerance).compare({name: expected}, {name: actual})


def is_discrete(values: Array) -> bool:
    return values.dtype.kind in "biuOSU"


def _along_last_axis(values: Array) -> Array:
    return values.astype(np.float64).reshape(-1, values.shape[-1] if values.ndim else 1)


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
