"""Telling real tokens from padding, whose large or constant values would flatter every measure of an output.

The whole output is measured as well. So a wrong reading here takes nothing from the check: it adds a part to it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.context import REAL_TOKENS, context_name

#: A fill is at least this large, and this many times the size of any other value.
_SMALLEST_FILL, _GAP = 100, 10
#: A fill that is added to the values varies by up to this share.
_FILL_SPREAD = 0.1
#: Fewer values than this may all be near zero by chance, where no error is small beside them.
_FEWEST_VALUES = 8


def mask_name(output: str) -> str:
    """What the reference calls the mask of this output's real tokens."""
    return context_name(REAL_TOKENS, output)


def with_masks(feeds: Tensors, outputs: Tensors, besides: Collection[str] = ()) -> dict[str, Array]:
    """`outputs`, and for each that has padding a mask of the same rank, which is true at its real tokens."""
    marked = list(_marked_by_inputs(feeds))
    masks = {name: _real_tokens(values, marked) for name, values in outputs.items() if name not in besides}
    return dict(outputs) | {mask_name(name): mask for name, mask in masks.items() if mask is not None}


def without_padding(outputs: Tensors, name: str) -> Array:
    """An output's real tokens as one long sample, if they are whole rows of it. Otherwise its padding is zeroed."""
    values, real = outputs[name], outputs.get(mask_name(name))
    if real is None:
        return values
    if values.ndim == 3 and (real == real[..., :1]).all():
        return np.asarray(values[np.broadcast_to(real[..., 0], values.shape[:2])][None])
    return np.where(real, values, values.dtype.type(0))


def _real_tokens(values: Array, marked: list[Array]) -> Array | None:
    if values.ndim < 2 or not values.size or values.dtype.kind in "OSU":
        return None
    if values.dtype.kind not in "biu" and (fill := _fill(values)) is not None:
        return ~fill
    real = np.ones((1,) * values.ndim, bool)
    for tokens in marked:
        batch, length = tokens.shape
        if batch == len(values) and length in values.shape[1:]:
            along = values.shape.index(length, 1)
            real = real & np.expand_dims(tokens, [axis for axis in range(1, values.ndim) if axis != along])
    return real if _FEWEST_VALUES <= real.mean() * values.size < values.size else None


def _fill(values: Array) -> Array | None:
    """Where an output has a value such as -1000, which dwarfs all the others."""
    extreme = max(float(values.min()), float(values.max()), key=abs)
    if not abs(extreme) >= _SMALLEST_FILL or np.isinf(extreme):
        return None
    shares = values.astype(np.float32) / np.float32(extreme)
    # Large positive values that vary are results, such as prices.
    fill = shares >= 1 - _FILL_SPREAD if extreme < 0 else values == extreme
    is_apart = (fill | (np.abs(shares) < 1 / _GAP)).all()
    return np.asarray(fill) if is_apart and 1 < np.count_nonzero(fill) < fill.size else None


def _marked_by_inputs(feeds: Tensors) -> Iterator[Array]:
    """The `[B,T]` real tokens by each input that shows padding: a mask, zeros at one end of each row, or lengths."""
    numbers = [values for values in feeds.values() if values.size and values.dtype.kind not in "OSU"]
    sequences = [values for values in numbers if values.ndim in (2, 3)]
    for values in sequences:
        used = (values != 0).reshape(*values.shape[:2], -1).any(axis=2)
        # No row is all padding. So a row of zeros shows a mask that marks the padding, as does an additive one.
        inverted = values.ndim == 2 and (not used.any(axis=1).all() or values.max() <= 0)
        if _is_padded(real := ~used if inverted else used):
            yield real
    for lengths in (values for values in numbers if values.ndim == 1 and values.dtype.kind in "iu"):
        for size in {size for values in sequences for size in values.shape[1:] if size >= lengths.max()}:
            if _is_padded(real := np.arange(size) < lengths[:, None]):
                yield real


def _is_padded(real: Array) -> bool:
    """Whether each row is one run of tokens, and all start or all end together."""
    steps = np.diff(real.astype(np.int8), axis=1)
    return bool(real.any(axis=1).all() and steps.any() and ((steps <= 0).all() or (steps >= 0).all()))
