"""Judging outputs against the oracle's. NaN never passes."""

from __future__ import annotations

import numpy as np

from trt_pipeline.oracle.metrics import distances, finite, incomparable
from trt_pipeline.records.comparison import Comparison, Tolerance
from trt_pipeline.shapes import Array


def compare_arrays(name: str, expected: Array, actual: Array, tolerance: Tolerance) -> Comparison:
    if problem := incomparable(expected, actual):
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


def _float_metrics(expected: Array, actual: Array, tolerance: Tolerance) -> dict[str, float]:
    metrics = dict(zip(("relative", "absolute"), distances(expected, actual), strict=True))
    if expected.size and (tolerance.cosine is not None or tolerance.top_k):
        width = expected.shape[-1] if expected.ndim else 1
        wanted, got = (array.astype(np.float64).reshape(-1, width) for array in (expected, actual))
        if tolerance.cosine is not None:
            metrics["cosine"] = _worst_cosine(finite(wanted), finite(got))
        if tolerance.top_k:
            metrics["agreement"] = _top_k_agreement(wanted, got, min(tolerance.top_k, width))
    return metrics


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
