"""Shapes, optimisation profiles, and the arrays that flow through a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import NDArray
from pydantic import NonNegativeInt, model_validator

from trt_pipeline.schema import Options, Record

Array = NDArray[Any]
#: Arrays by tensor name: the inputs or the outputs of one run.
Tensors = Mapping[str, Array]
Shape = tuple[int, ...]
Point = Literal["min", "opt", "max"]
POINTS: tuple[Point, ...] = ("min", "opt", "max")


class TensorSpec(Record):
    """An input or output of a graph or an engine."""

    name: str
    dtype: str
    """The numpy name, such as `float32`."""
    shape: Shape
    """-1 marks a dynamic axis."""

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {format_shape(self.shape)}"


class ShapeRange(Options):
    """The smallest, optimal and largest shape of one input."""

    min: tuple[NonNegativeInt, ...]
    opt: tuple[NonNegativeInt, ...]
    max: tuple[NonNegativeInt, ...]

    @model_validator(mode="after")
    def _ordered(self) -> ShapeRange:
        if not len(self.min) == len(self.opt) == len(self.max):
            raise ValueError("min, opt and max must have the same number of axes")
        for axis, (low, best, high) in enumerate(zip(self.min, self.opt, self.max, strict=True)):
            if not low <= best <= high:
                raise ValueError(f"axis {axis} needs min <= opt <= max, but has {low}, {best} and {high}")
        return self

    def at(self, point: Point) -> Shape:
        return {"min": self.min, "opt": self.opt, "max": self.max}[point]

    def admits(self, shape: Shape) -> bool:
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )


#: One optimisation profile: a range for every input, static ones included.
Profile = Mapping[str, ShapeRange]


def shapes_at(profile: Profile, point: Point) -> dict[str, Shape]:
    return {name: bounds.at(point) for name, bounds in profile.items()}


#: By tensor name, the axis that counts the samples of a batch. A tensor that is left out belongs to all of them.
BatchAxes = Mapping[str, int]


def batch_size(shapes: Mapping[str, Shape], batch_axes: BatchAxes) -> int:
    """A model that has no batch axis takes one sample at a time."""
    return next((shapes[name][axis] for name, axis in batch_axes.items() if name in shapes), 1)


def sample_count(tensors: Tensors, batch_axes: BatchAxes) -> int:
    return max(batch_size({name: values.shape for name, values in tensors.items()}, batch_axes), 1)


def with_batch_size(shapes: Mapping[str, Shape], batch_axes: BatchAxes, size: int) -> dict[str, Shape]:
    return {
        name: tuple(size if axis == batch_axes.get(name) else own for axis, own in enumerate(shape))
        for name, shape in shapes.items()
    }


def take_samples(tensors: Tensors, batch_axes: BatchAxes, slots: Sequence[int]) -> dict[str, Array]:
    """The batch that holds only the samples in `slots`."""
    return {
        name: values.take(slots, batch_axes[name]) if name in batch_axes else values for name, values in tensors.items()
    }


def format_shape(shape: Iterable[int | str | None]) -> str:
    return "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"
