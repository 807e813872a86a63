"""Seeded inputs that a graph will accept, for when no real ones are at hand."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.inference import forget_shapes
from trt_pipeline.graph.lookups import indexed_rows
from trt_pipeline.graph.model import Model
from trt_pipeline.shapes import Array, Shape

#: Sizes for the dynamic axes after the batch. Two unlike pairs show a stride that depends on the size.
TRIAL_SIZES = ((128, 256), (384, 128))


def at_trial_size(model: Model, sizes: Sequence[int] = TRIAL_SIZES[0], batch: int = 2) -> Model:
    """A copy whose inputs have no dynamic axes."""
    fixed = model.copy()
    forget_shapes(fixed)
    for tensor in fixed.graph.inputs:
        tensor.shape = [
            size if isinstance(size, int) else sizes[axis % 2] if axis else batch
            for axis, size in enumerate(tensor.shape or ())
        ]
    return fixed


def synthetic_feeds(model: Model, shapes: Mapping[str, Shape], seed: int = 0) -> dict[str, Array]:
    """A value for each input in `shapes`: floats from 0 to 1, indices within their table, padded masks."""
    return {
        tensor.name: _synthesise(
            tensor, tuple(shapes[tensor.name]), np.random.default_rng([seed, zlib.crc32(tensor.name.encode())])
        )
        for tensor in model.graph.inputs
        if tensor.name in shapes
    }


def _synthesise(tensor: gs.Variable, shape: Shape, rng: np.random.Generator) -> Array:
    dtype, rows = np.dtype(tensor.dtype), indexed_rows(tensor)
    if dtype.kind == "b" or ("mask" in tensor.name.lower() and rows is None):
        return _padding_mask(shape, rng).astype(dtype)
    if dtype.kind in "iu":
        # With no table to go by, 1 is the one value that is a valid index, size and divisor.
        low, high = (0, rows) if rows else (0, 256) if dtype == np.uint8 else (1, 2)
        return np.asarray(rng.integers(low, min(high, np.iinfo(dtype).max + 1), shape), dtype)
    return np.asarray(rng.random(shape, np.float32), dtype)


def _padding_mask(shape: Shape, rng: np.random.Generator) -> Array:
    """Ones, with up to half of each row padded at its end."""
    if not shape:
        return np.ones(shape)
    lengths = rng.integers((shape[-1] + 1) // 2, shape[-1] + 1, (*shape[:-1], 1))
    return np.arange(shape[-1]) < lengths
