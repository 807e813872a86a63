"""Samples from an npz file, fitted to the graph's inputs."""

from __future__ import annotations

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.shapes import Array, Shape, TensorSpec, format_shape


def as_samples(array: Array, spec: TensorSpec) -> Array:
    """`array` with a leading axis of samples: rows of a batch, or whole values of an input that has no batch."""

    def fits(shape: Shape, wanted: Shape) -> bool:
        return len(shape) == len(wanted) and all(want in (-1, size) for size, want in zip(shape, wanted, strict=True))

    if array.size and array.shape == spec.shape and len(spec.shape) < 2:
        return array[None]
    if array.size and array.ndim and (fits(array.shape[1:], spec.shape[1:]) or fits(array.shape[1:], spec.shape)):
        return array
    raise InputError(
        f'"{spec.name}" has shape {format_shape(array.shape)}, but the model takes '
        f"{format_shape(spec.shape)}, where -1 is any size. Put the samples along axis 0.",
    )


def take_batch(samples: Array, indices: list[int], shape: Shape) -> Array:
    """The chosen samples at exactly `shape`. A dynamic axis is cut short, or repeats from its start."""
    batch = samples[indices[0] % len(samples)] if samples.ndim > len(shape) else samples.take(indices, 0, mode="wrap")
    for axis, size in enumerate(shape):
        if batch.shape[axis] != size:
            batch = batch.take(np.arange(size), axis, mode="wrap")
    return np.asarray(batch, order="C")
