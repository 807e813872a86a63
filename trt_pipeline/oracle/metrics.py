"""Judging outputs against the oracle's. NaN never passes."""

from __future__ import annotations

import numpy as np

from trt_pipeline.oracle.detections import CANDIDATES, compare_detections
from trt_pipeline.records.comparison import Comparison, Criteria, Tolerance
from trt_pipeline.shapes import Array, Tensors, format_shape

_CHUNK = 1 << 20
#: Masks are filled with this or less.
_FILL = -1e4


def compare_outputs(expected: Tensors, actual: Tensors, criteria: Criteria) -> list[Comparison]:
    """One comparison for each expected output, and one for all those that hold detections."""
    names = [name for name in expected if name != CANDIDATES]
    if missing := [name for name in names if name not in actual]:
        return [Comparison(output=name, passed=False, problem="it is missing") for name in missing]
    comparisons = []
    if layout := criteria.detections:
        comparisons.append(compare_detections(expected, actual, layout, criteria.detection_tolerance))
        names = [name for name in names if name not in layout.names]
    for name in names:
        tolerance = criteria.outputs.get(name, criteria.default)
        comparisons.append(compare_arrays(name, expected[name], actual[name], tolerance))
    return comparisons


def compare_arrays(name: str, expected: Array, actual: Array, tolerance: Tolerance) -> Comparison:
    if problem := _incomparable(expected, actual):
        return Comparison(output=name, passed=False, problem=problem)
    if expected.dtype.kind in "biuOSU":
        metrics = {"agreement": float(np.mean(expected == actual)) if expected.size else 1.0}
        if tolerance.absolute is not None and expected.dtype.kind in "iu":
            close = np.abs(expected.astype(np.float64) - actual) <= tolerance.absolute
            metrics["agreement"] = float(np.mean(close)) if expected.size else 1.0
    else:
        metrics = _float_metrics(expected, actual, tolerance)
    problems = [
        f"{label} is {_apart(metrics[metric], limit)}, {'over' if sign > 0 else 'under'} the limit of {limit:g}"
        for metric, label, limit, sign in (
            ("relative", "relative error", tolerance.relative, 1),
            ("absolute", "absolute error", tolerance.absolute, 1),
            ("cosine", "cosine similarity", tolerance.cosine, -1),
            ("agreement", "agreement", tolerance.agreement, -1),
        )
        if limit is not None and metric in metrics and not sign * metrics[metric] <= sign * limit
    ]
    empty = not (expected.any() or actual.any())
    return Comparison(output=name, passed=not problems, metrics=metrics, problem="; ".join(problems), empty=empty)


def _apart(value: float, limit: float) -> str:
    """With enough digits to tell it from the limit that it missed."""
    return next((text for digits in range(3, 17) if float(text := f"{value:.{digits}g}") != limit), str(value))


def relative_error(expected: Array, actual: Array) -> float:
    """The relative L2 error, or infinity when the two cannot be compared."""
    return float("inf") if _incomparable(expected, actual) else _distances(expected, actual)[0]


def _incomparable(expected: Array, actual: Array) -> str:
    if expected.shape != actual.shape:
        return f"its shape is {format_shape(actual.shape)}, not {format_shape(expected.shape)}"
    if expected.dtype.kind in "biuOSU" or (np.isfinite(expected).all() and np.isfinite(actual).all()):
        return ""
    if np.isnan(expected).any():
        return "the oracle's own output has NaN, so the model fails on these samples"
    if count := np.count_nonzero(np.isnan(actual)):
        return f"{count:,} of its {actual.size:,} values are NaN"
    if count := np.count_nonzero((np.isinf(expected) | np.isinf(actual)) & (expected != actual)):
        return f"{count:,} of its {actual.size:,} values are infinite on one side only"
    return ""


def _float_metrics(expected: Array, actual: Array, tolerance: Tolerance) -> dict[str, float]:
    metrics = dict(zip(("relative", "absolute"), _distances(expected, actual), strict=True))
    if expected.size and (tolerance.cosine is not None or tolerance.top_k):
        width = expected.shape[-1] if expected.ndim else 1
        wanted, got = (array.astype(np.float64).reshape(-1, width) for array in (expected, actual))
        if tolerance.cosine is not None:
            metrics["cosine"] = _worst_cosine(_finite(wanted), _finite(got))
        if tolerance.top_k:
            metrics["agreement"] = _top_k_agreement(wanted, got, min(tolerance.top_k, width))
    return metrics


def _distances(expected: Array, actual: Array) -> tuple[float, float]:
    """Relative L2 and largest absolute error, in float64 but a chunk at a time."""
    error = norm = largest = 0.0
    expected, actual = expected.reshape(-1), actual.reshape(-1)
    for start in range(0, expected.size, _CHUNK):
        wanted, got = (_finite(array[start : start + _CHUNK].astype(np.float64)) for array in (expected, actual))
        got -= wanted
        if wanted.min() <= _FILL:
            # Masked logits that agree would swell the norm until no error in the others could show.
            wanted[(wanted == wanted.min()) & (got == 0)] = 0
        error += float(np.einsum("i,i", got, got))
        norm += float(np.einsum("i,i", wanted, wanted))
        largest = max(largest, float(got.max()), -float(got.min()))
    # Against all zeros nothing is relative, so the error counts as it is.
    return (error / (norm or 1.0)) ** 0.5, largest


def _finite(values: Array) -> Array:
    """Infinities are known to agree by now, so they count as zeros."""
    infinite = np.isinf(values)
    return np.where(infinite, 0.0, values) if infinite.any() else values


def _worst_cosine(wanted: Array, got: Array) -> float:
    lengths = np.linalg.norm(wanted, axis=1) * np.linalg.norm(got, axis=1)
    both_zero = ~(wanted.any(axis=1) | got.any(axis=1))
    cosines = np.einsum("ij,ij->i", wanted, got) / np.where(lengths > 0, lengths, 1)
    return float(np.where(both_zero, 1.0, cosines).min())


def _top_k_agreement(wanted: Array, got: Array, k: int) -> float:
    """The share of `got`'s top k that the oracle also ranks that high. Exact ties count as agreeing."""
    cutoff = np.partition(wanted, -k, axis=1)[:, [-k]]
    chosen = np.argpartition(got, -k, axis=1)[:, -k:]
    return float(np.mean(np.take_along_axis(wanted, chosen, axis=1) >= cutoff))
