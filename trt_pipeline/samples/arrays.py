"""Samples from an npz file, fitted to the graph's inputs."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.shapes import Array, Shape, TensorSpec, format_shape

_KEY = ("samples", "npz")
_DAMAGED = (ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def read_npz(path: Path) -> dict[str, Array]:
    """Every array in the file. Nothing is unpickled."""
    advice = "Write it with numpy.savez(path, input_name=array), with no Python objects in it."
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: array for name, array in archive.items() if isinstance(array, np.ndarray)}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}. Check the path.", key=_KEY) from error
    except _DAMAGED as error:
        raise InputError(f"{path} is not a readable npz file ({error}). {advice}", key=_KEY) from error


def convert(array: Array, spec: TensorSpec, origin: Path) -> Array:
    """`array` in the input's type, if that changes no integer and overflows no float."""
    if array.dtype == spec.dtype:
        return array
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(spec.dtype)
        if converted.dtype.kind in "biu":
            faithful = np.array_equal(converted, array)
        else:  # uint8 for a float input is nearly always pixels that nobody scaled
            faithful = array.dtype != np.uint8 and np.array_equal(np.isfinite(converted), np.isfinite(array))
        if faithful:
            return converted
    raise InputError(
        f'{origin}: "{spec.name}" is {array.dtype}, and cannot safely become the {spec.dtype} that the model takes. '
        "Convert it yourself.",
        key=_KEY,
    )


def as_samples(array: Array, spec: TensorSpec, origin: Path) -> Array:
    """`array` with a leading axis of samples: rows of a batch, or whole values of an input that has no batch."""

    def fits(shape: Shape, wanted: Shape) -> bool:
        return len(shape) == len(wanted) and all(want in (-1, size) for size, want in zip(shape, wanted, strict=True))

    if array.size and array.shape == spec.shape and len(spec.shape) < 2:
        return array[None]
    if array.size and array.ndim and (fits(array.shape[1:], spec.shape[1:]) or fits(array.shape[1:], spec.shape)):
        return array
    raise InputError(
        f'{origin}: "{spec.name}" has shape {format_shape(array.shape)}, but the model takes '
        f"{format_shape(spec.shape)}, where -1 is any size. Put the samples along axis 0.",
        key=_KEY,
    )


def take_batch(samples: Array, indices: list[int], shape: Shape) -> Array:
    """The chosen samples at exactly `shape`. A dynamic axis is cut short, or repeats from its start."""
    batch = samples[indices[0] % len(samples)] if samples.ndim > len(shape) else samples.take(indices, 0, mode="wrap")
    for axis, size in enumerate(shape):
        if batch.shape[axis] != size:
            batch = batch.take(np.arange(size), axis, mode="wrap")
    return np.asarray(batch, order="C")
