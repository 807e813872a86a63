"""From `batch` and `profiles` to a complete range for every input."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import PositiveInt, model_validator

from trt_pipeline.errors import InputError, RecipeKey, suggest
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.schema import Options
from trt_pipeline.shapes import POINTS, Profile, Shape, ShapeRange, format_shape
from trt_pipeline.text import wildcard_matches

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
    inputs: Mapping[str, InputMeaning], batch: BatchRange | None, written: Sequence[Profile]
) -> list[dict[str, ShapeRange]]:
    """An input takes its range from `written` if it is named there, else from `batch`, else from its fixed shape."""
    if batch and all(_ranged_axis(meaning) is None for meaning in inputs.values()):
        _require_fixed_at(batch, inputs)
    return [_complete(inputs, batch, profile, ("profiles", n)) for n, profile in enumerate(written or [{}])]


def _ranged_axis(meaning: InputMeaning) -> int | None:
    """The axis that `batch` gives a range: the batch axis, or the first of an input that has none, if it is dynamic."""
    axis = meaning.batch_axis or 0
    return axis if meaning.shape[axis : axis + 1] == (-1,) else None


def _other_dynamic_axes(meaning: InputMeaning) -> list[int]:
    return [axis for axis, size in enumerate(meaning.shape) if size == -1 and axis != _ranged_axis(meaning)]


def _require_fixed_at(batch: BatchRange, inputs: Mapping[str, InputMeaning]) -> None:
    name = max(inputs, key=lambda name: (inputs[name].batch_axis is not None, len(inputs[name].shape)), default=None)
    if name is None:
        return
    shape, axis = inputs[name].shape, inputs[name].batch_axis or 0
    if not shape[axis : axis + 1] == (batch.min,) == (batch.max,):
        raise InputError(
            f'batch asks for {batch.min} to {batch.max}, but input "{name}" is fixed at '
            f"{format_shape(shape)}. {_FREE_THE_BATCH}",
            key=("batch",),
        )


def _complete(
    inputs: Mapping[str, InputMeaning], batch: BatchRange | None, written: Profile, key: RecipeKey
) -> dict[str, ShapeRange]:
    for name in written:
        if not wildcard_matches(name, inputs):
            raise InputError(f'the model has no input "{name}". {suggest(name, inputs)}', key=(*key, name))
    matched = {name: bounds for pattern, bounds in written.items() for name in wildcard_matches(pattern, inputs)}
    written = matched | {name: bounds for name, bounds in written.items() if name in inputs}
    unwritten = {name: meaning for name, meaning in inputs.items() if name not in written}
    _require_ranges(unwritten, batch, key if written else ("batch",))
    profile = {}
    for name, meaning in inputs.items():
        origin = (*key, name) if name in written else ("batch",)
        profile[name] = written[name] if name in written else _from_batch(meaning, batch)
        _require_fit(name, meaning, profile[name], origin)
        _require_within_limits(name, meaning, profile[name], origin)
    return profile


def _require_within_limits(name: str, meaning: InputMeaning, bounds: ShapeRange, key: RecipeKey) -> None:
    largest = f'the largest shape of input "{name}", {format_shape(bounds.max)},'
    if meaning.batch_name and bounds.max[meaning.batch_axis or 0] > MAX_BATCH:
        raise InputError(f"{largest} has a batch above the limit of {MAX_BATCH:,}. Lower it.", key=key)
    if -1 in meaning.shape and math.prod(max(size, 1) for size in bounds.max) > MAX_ELEMENTS:
        raise InputError(f"{largest} has more than the limit of {MAX_ELEMENTS:,} elements. Lower it.", key=key)


def _require_fit(name: str, meaning: InputMeaning, bounds: ShapeRange, key: RecipeKey) -> None:
    mismatch = (
        f'input "{name}" has shape {format_shape(meaning.shape)}, so it cannot range from '
        f"{format_shape(bounds.min)} to {format_shape(bounds.max)}."
    )
    if len(bounds.min) != len(meaning.shape):
        raise InputError(f"{mismatch} Give all {len(meaning.shape)} axes.", key=key)
    for axis, size in enumerate(meaning.shape):
        if size != -1 and not bounds.min[axis] == bounds.max[axis] == size:
            keep = f"Keep axis {axis} at {size}, or free it with set_input_shapes."
            raise InputError(f"{mismatch} {_FREE_THE_BATCH if axis == meaning.batch_axis else keep}", key=key)


def _require_ranges(inputs: Mapping[str, InputMeaning], batch: BatchRange | None, key: RecipeKey) -> None:
    """The example covers every input at once, and agrees with the recipe's batch."""
    free = {name: meaning for name, meaning in inputs.items() if _other_dynamic_axes(meaning)}
    lacking = free if batch else {name: meaning for name, meaning in inputs.items() if -1 in meaning.shape}
    if not lacking:
        return
    example = ["batch: {min: 1, opt: 4, max: 8}"] if len(free) < len(lacking) else []
    if free:
        example += ["profiles:", *(f"  {json.dumps(name)}: {_example_range(free[name], batch)}" for name in free)]
    name, first = next(iter(lacking.items()))
    axis = max(_other_dynamic_axes(first), default=_ranged_axis(first))
    problem = f'axis {axis} of input "{name}" {format_shape(first.shape)} is dynamic and has no range.'
    advice = 'Give it one, as "trt-pipeline init" does, for example:'
    raise InputError("\n  ".join([f"{problem} {advice}", *example]), key=key)


def _example_range(meaning: InputMeaning, batch: BatchRange | None) -> str:
    lengths = (224, 448, 672) if len(meaning.shape) > 3 else (32, 128, 256)
    bounds = _from_batch(meaning, batch or BatchRange(min=1, opt=4, max=8), lengths)
    return f"{{{', '.join(f'{point}: {list(bounds.at(point))}' for point in POINTS)}}}"


def _from_batch(meaning: InputMeaning, batch: BatchRange | None, lengths: Sequence[int] = (0, 0, 0)) -> ShapeRange:
    """`lengths` are for any other dynamic axes."""

    def shape(point: str, length: int) -> Shape:
        return tuple(
            getattr(batch, point) if axis == _ranged_axis(meaning) else length if size == -1 else size
            for axis, size in enumerate(meaning.shape)
        )

    return ShapeRange(**{point: shape(point, length) for point, length in zip(POINTS, lengths, strict=True)})
