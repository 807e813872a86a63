"""From `batch` and `profiles` to a complete range for every input."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import PositiveInt, model_validator

from trt_pipeline.errors import InputError, RecipeKey, suggest
from trt_pipeline.schema import Options
from trt_pipeline.shapes import POINTS, Profile, ShapeRange, TensorSpec, format_shape

#: The checks label every sample of a batch.
MAX_BATCH = 1 << 22
#: Of one input. Most of TensorRT's layers count elements in 32 bits.
MAX_ELEMENTS = (1 << 31) - 1

_FREE_THE_BATCH = 'Add "dynamic_batch" as the first surgery pass, or export the model with a dynamic batch.'


class BatchRange(Options):
    """One number stands for all three."""

    min: PositiveInt = 1
    opt: PositiveInt
    """The size that TensorRT tunes for. By default, `max`."""
    max: PositiveInt

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        if isinstance(data, int | str):
            return dict.fromkeys(POINTS, data)
        return {"opt": data["max"], **data} if isinstance(data, dict) and "max" in data else data

    @model_validator(mode="after")
    def _ordered(self) -> BatchRange:
        if not self.min <= self.opt <= self.max:
            raise ValueError(f"needs min <= opt <= max, but has min {self.min}, opt {self.opt} and max {self.max}")
        return self


def resolve_profiles(
    inputs: Sequence[TensorSpec], batch: BatchRange | None, written: Sequence[Profile]
) -> list[dict[str, ShapeRange]]:
    """An input takes its range from `written` if it is named there, else from `batch`, else from its fixed shape."""
    if batch and not any(spec.shape[:1] == (-1,) for spec in inputs):
        fixed = max(inputs, key=lambda spec: len(spec.shape), default=None)
        if fixed and not fixed.shape[:1] == (batch.min,) == (batch.max,):
            raise InputError(
                f'batch asks for {batch.min} to {batch.max}, but input "{fixed.name}" is fixed at '
                f"{format_shape(fixed.shape)}. {_FREE_THE_BATCH}",
                key=("batch",),
            )
    return [_complete(inputs, batch, profile, ("profiles", n)) for n, profile in enumerate(written or [{}])]


def _complete(
    inputs: Sequence[TensorSpec], batch: BatchRange | None, written: Mapping[str, ShapeRange], key: RecipeKey
) -> dict[str, ShapeRange]:
    names = [spec.name for spec in inputs]
    for name in written:
        if name not in names:
            raise InputError(f'the model has no input "{name}". {suggest(name, names)}', key=(*key, name))
    _require_ranges([spec for spec in inputs if spec.name not in written], batch, key if written else ("batch",))
    return {
        spec.name: _within_limits(spec, _checked(spec, written[spec.name], (*key, spec.name)), (*key, spec.name))
        if spec.name in written
        else _within_limits(spec, _from_batch(spec, batch), ("batch",))
        for spec in inputs
    }


def _within_limits(spec: TensorSpec, bounds: ShapeRange, key: RecipeKey) -> ShapeRange:
    largest = f'the largest shape of input "{spec.name}", {format_shape(bounds.max)},'
    if spec.shape[:1] == (-1,) and bounds.max[0] > MAX_BATCH:
        raise InputError(f"{largest} has a batch above the limit of {MAX_BATCH:,}. Lower it.", key=key)
    if -1 in spec.shape and math.prod(max(size, 1) for size in bounds.max) > MAX_ELEMENTS:
        raise InputError(f"{largest} has more than the limit of {MAX_ELEMENTS:,} elements. Lower it.", key=key)
    return bounds


def _checked(spec: TensorSpec, bounds: ShapeRange, key: RecipeKey) -> ShapeRange:
    mismatch = (
        f'input "{spec.name}" has shape {format_shape(spec.shape)}, so it cannot range from '
        f"{format_shape(bounds.min)} to {format_shape(bounds.max)}."
    )
    if len(bounds.min) != len(spec.shape):
        raise InputError(f"{mismatch} Give all {len(spec.shape)} axes.", key=key)
    for axis, size in enumerate(spec.shape):
        if size != -1 and not bounds.min[axis] == bounds.max[axis] == size:
            advice = f"Keep axis {axis} at {size}, or free it with set_input_shapes." if axis else _FREE_THE_BATCH
            raise InputError(f"{mismatch} {advice}", key=key)
    return bounds


def _require_ranges(inputs: Sequence[TensorSpec], batch: BatchRange | None, key: RecipeKey) -> None:
    """The example covers every input at once, and agrees with the recipe's batch."""
    lacking = [spec for spec in inputs if -1 in spec.shape[1 if batch else 0 :]]
    if not lacking:
        return
    first, free = lacking[0], [spec for spec in lacking if -1 in spec.shape[1:]]
    example = ["batch: {min: 1, opt: 4, max: 8}"] if len(free) < len(lacking) else []
    if free:
        example += ["profiles:", *(f"  {json.dumps(spec.name)}: {_example_range(spec, batch)}" for spec in free)]
    axis = max(axis for axis, size in enumerate(first.shape) if size == -1)
    problem = f'axis {axis} of input "{first.name}" {format_shape(first.shape)} is dynamic and has no range.'
    raise InputError("\n  ".join([f"{problem} Give it one, for example:", *example]), key=key)


def _example_range(spec: TensorSpec, batch: BatchRange | None) -> str:
    batches = (batch.min, batch.opt, batch.max) if batch else (1, 4, 8)
    lengths = (224, 448, 672) if len(spec.shape) > 3 else (32, 128, 256)
    points = (
        f"{point}: {[size if size != -1 else length if axis else count for axis, size in enumerate(spec.shape)]}"
        for point, count, length in zip(POINTS, batches, lengths, strict=True)
    )
    return f"{{{', '.join(points)}}}"


def _from_batch(spec: TensorSpec, batch: BatchRange | None) -> ShapeRange:
    if batch and spec.shape[:1] == (-1,):
        return ShapeRange(**{point: (getattr(batch, point), *spec.shape[1:]) for point in POINTS})
    return ShapeRange(min=spec.shape, opt=spec.shape, max=spec.shape)
