"""The distance between two arrays. NaN is never close to anything."""

from __future__ import annotations

import numpy as np

from trt_pipeline.shapes import Array, format_shape

_CHUNK = 1 << 20
#: Masks are filled with this or less.
_FILL = -1e4


def relative_error(expected: Array, actual: Array) -> float:
    """The relative L2 error, or infinity when the two cannot be compared."""
    return float("inf") if incomparable(expected, actual) else distances(expected, actual)[0]


def incomparable(expected: Array, actual: Array) -> str:
    if expected.shape != actual.shape:
        return f"its shape is {format_shape(actual.shape)}, not {format_shape(expected.shape)}"
    if expected.dtype.kind in "biuOSU" or (np.isfinite(expected).all() and np.isfinite(actual).all()):
        return ""
    if np.isnan(expected).any():
        return "the reference's own output has NaN, so the model fails on these samples"
    if count := np.count_nonzero(np.isnan(actual)):
        return f"{count:,} of its {actual.size:,} values are NaN"
    if count := np.count_nonzero((np.isinf(expected) | np.isinf(actual)) & (expected != actual)):
        return f"{count:,} of its {actual.size:,} values are infinite on one side only"
    return ""


def distances(expected: Array, actual: Array) -> tuple[float, float]:
    """Relative L2 and largest absolute error, in float64 but a chunk at a time."""
    error = norm = largest = 0.0
    expected, actual = expected.reshape(-1), actual.reshape(-1)
    for start in range(0, expected.size, _CHUNK):
        wanted, got = comparable(expected[start : start + _CHUNK], actual[start : start + _CHUNK])
        error += float(np.einsum("i,i", got, got))
        norm += float(np.einsum("i,i", wanted, wanted))
        largest = max(largest, float(got.max()), -float(got.min()))
    # Against all zeros nothing is relative, so the error counts as it is.
    return (error / (norm or 1.0)) ** 0.5, largest


def comparable(expected: Array, actual: Array) -> tuple[Array, Array]:
    """The expected values and their errors, as new float64 arrays."""
    wanted, errors = (finite(array.astype(np.float64)) for array in (expected, actual))
    errors -= wanted
    if (lowest := wanted.min()) <= _FILL:
        # Masked logits that agree would swell the norm until no error in the others could show.
        wanted[(wanted == lowest) & (errors == 0)] = 0
    return wanted, errors


def finite(values: Array) -> Array:
    """Infinities are known to agree by now, so they count as zeros."""
    infinite = np.isinf(values)
    return np.where(infinite, 0.0, values) if infinite.any() else values
