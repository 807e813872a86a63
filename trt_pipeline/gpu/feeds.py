"""Checking a caller's arrays against an engine's inputs and profiles, before the GPU sees them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from trt_pipeline.errors import InputError, quoted, suggest
from trt_pipeline.shapes import Array, Profile, Shape, TensorSpec, format_shape

_FLOATS = {
    dtype.name: dtype
    for dtype in map(np.dtype, (np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn))
}
_DTYPES = _FLOATS | {name: np.dtype(name) for name in ("bool", "int8", "uint8", "int32", "int64")}


#: A profile's number, and the shape of each input.
ShapeKey = tuple[int, tuple[Shape, ...]]


@dataclass(frozen=True)
class FeedBatch:
    """One batch in the engine's types and order, with a profile that admits it."""

    arrays: dict[str, Array]
    profile: int

    @property
    def key(self) -> ShapeKey:
        return self.profile, tuple(values.shape for values in self.arrays.values())


def make_request(
    feeds: Mapping[str, ArrayLike], inputs: Sequence[TensorSpec], profiles: Sequence[Profile], profile: int | None
) -> FeedBatch:
    arrays = conform(feeds, inputs)
    return FeedBatch(arrays, choose_profile(profiles, {name: values.shape for name, values in arrays.items()}, profile))


def numpy_dtype(spec: TensorSpec) -> np.dtype[Any]:
    if spec.dtype not in _DTYPES:
        raise InputError(f'"{spec.name}" is {spec.dtype}, which numpy cannot exchange. Add a Cast to the graph.')
    return _DTYPES[spec.dtype]


def conform(feeds: Mapping[str, ArrayLike], inputs: Sequence[TensorSpec]) -> dict[str, Array]:
    """`feeds` in the engine's types. Floats may be rounded, and integers narrowed if they fit."""
    names = [spec.name for spec in inputs]
    if not isinstance(feeds, Mapping):
        raise InputError(f"inputs are given as a mapping from names to arrays. The engine takes {quoted(names)}.")
    if unknown := [name for name in feeds if name not in names]:
        raise InputError(f'the engine has no input "{unknown[0]}". {suggest(str(unknown[0]), names)}')
    if missing := [name for name in names if name not in feeds]:
        raise InputError(f"no value was given for input {quoted(missing)}.")
    return {spec.name: _convert(feeds[spec.name], spec) for spec in inputs}


def choose_profile(profiles: Sequence[Profile], shapes: Mapping[str, Shape], wanted: int | None = None) -> int:
    """`wanted`, or else the profile that admits `shapes` and was tuned for the nearest. Of equals, the narrowest."""
    if wanted is not None and wanted not in range(len(profiles)):
        raise InputError(f"there is no profile {wanted}. The engine has {len(profiles)}, numbered from 0.")
    numbers = range(len(profiles)) if wanted is None else [wanted]
    misfits = {number: _misfit(profiles[number], shapes) for number in numbers}
    if all(misfits.values()):
        reasons = "; ".join(f"profile {number} takes {misfit}" for number, misfit in misfits.items())
        raise InputError(f"the engine cannot take these shapes: {reasons}. Change them, or the recipe's ranges.")

    def distance(number: int) -> float:
        pairs = (zip(shape, profiles[number][name].opt, strict=True) for name, shape in shapes.items())
        return sum(abs(size - best) / max(size, best, 1) for pair in pairs for size, best in pair)

    def ranged_axes(number: int) -> int:
        return sum(
            low != high for each in profiles[number].values() for low, high in zip(each.min, each.max, strict=True)
        )

    return min((n for n, misfit in misfits.items() if not misfit), key=lambda n: (distance(n), ranged_axes(n)))


def _misfit(profile: Profile, shapes: Mapping[str, Shape]) -> str:
    for name, shape in shapes.items():
        if not (bounds := profile[name]).admits(shape):
            low, high = format_shape(bounds.min), format_shape(bounds.max)
            return f'"{name}" {f"as {low}" if low == high else f"from {low} to {high}"}, not {format_shape(shape)}'
    return ""


def _convert(given: ArrayLike, spec: TensorSpec) -> Array:
    try:
        values = np.asarray(given)
    except (ValueError, TypeError) as error:
        raise InputError(f'input "{spec.name}" is not an array: {error}') from error
    dtype = numpy_dtype(spec)
    if values.dtype == dtype:
        return values
    floats = values.dtype.name in _FLOATS and dtype.name in _FLOATS
    # Integers are not taken for floats, since those are usually pixels that nobody normalised.
    if not floats and not (values.dtype.kind in "biu" and dtype.kind in "biu"):
        raise InputError(f'input "{spec.name}" must be {spec.dtype}, not {values.dtype.name}. Convert it first.')
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(dtype)
    if (np.isfinite(values) != np.isfinite(converted) if floats else values != converted).any():
        raise InputError(f'input "{spec.name}" has values that do not fit {spec.dtype}, which the engine takes.')
    return converted
