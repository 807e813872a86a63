"""What calibration remembers of a layer's input. None of it grows with the number of samples."""

from __future__ import annotations

import math

import numpy as np

from trt_pipeline.quantize.layers import Window
from trt_pipeline.shapes import Array

#: A bin is a float's exponent and first two bits of mantissa, over FP16's range.
_DROPPED_BITS, _BINS = 21, 128
_FIRST_BIN = int(np.float32(2.0**-16).view(np.int32)) >> _DROPPED_BITS
_EDGES = ((np.arange(_BINS + 1, dtype=np.int32) + _FIRST_BIN) << _DROPPED_BITS).view(np.float32)
_MAGNITUDES = np.concatenate([[0], (_EDGES[1:-1] + _EDGES[2:]) / 2])
#: The value in the middle of each bin, in rising order.
CENTRES = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
#: Of each channel in one batch, this many values are counted. Its extremes come from all.
_COUNTED = 2048
#: Inputs are correlated in blocks of up to this many, which keeps neighbouring taps together at a bounded cost.
_BLOCK = 288


class Distribution:
    """Each channel's extremes and histogram."""

    def __init__(self, channels: int) -> None:
        self.low = np.full(channels, np.inf, np.float32)
        self.high = np.full(channels, -np.inf, np.float32)
        self.counts = np.zeros((channels, 2 * _BINS), np.float32)

    def add(self, values: Array, rng: np.random.Generator) -> None:
        """`values` is `[samples, channels, positions]`."""
        self.low = np.minimum(self.low, values.min(axis=(0, 2)))
        self.high = np.maximum(self.high, values.max(axis=(0, 2)))
        positions = values.shape[2]
        if positions > _COUNTED:
            values = values.take(np.sort(rng.choice(positions, _COUNTED, replace=False)), axis=2)
        bits = values.view(np.int32)
        bins = np.clip(((bits & 0x7FFFFFFF) >> _DROPPED_BITS) - _FIRST_BIN, 0, _BINS - 1)
        bins ^= bits >> 31  # a negative value's bin becomes -1 - bin
        bins += (np.arange(len(self.low), dtype=np.int32) * 2 * _BINS + _BINS)[:, None]
        found = np.bincount(bins.ravel(order="K"), minlength=self.counts.size)
        self.counts += found.reshape(self.counts.shape).astype(np.float32) * np.float32(positions / values.shape[2])

    @property
    def nonzero(self) -> Array:
        """The share of each channel's values that are not zero."""
        return np.asarray(1 - self.counts[:, CENTRES == 0].sum(axis=1) / self.counts.sum(axis=1))


class Moments:
    """The mean and covariance of what one window shows, as `[groups, inputs x taps]` in blocks."""

    def __init__(self, window: Window, channels: int) -> None:
        self._window = window
        self.width = channels // window.groups * math.prod(window.kernel)
        self.blocks = -(-self.width // _BLOCK)
        self.block = -(-self.width // self.blocks)
        self.count = 0
        # Sums are taken about the first batch's mean, or a large mean would swallow the variance.
        self._origin: Array | None = None
        self._sum = np.zeros((window.groups, self.width), np.float64)
        self._products = np.zeros((window.groups * self.blocks, self.block, self.block), np.float32)

    def add(self, values: Array, limit: int, rng: np.random.Generator) -> None:
        """Take up to `limit` windows of `values`, which is `[samples, channels, *space]`."""
        seen = _patches(values, self._window, limit, rng).reshape(-1, self._window.groups, self.width)
        if self._origin is None:
            self._origin = seen.mean(axis=0)
        seen = seen - self._origin
        self.count += len(seen)
        self._sum += seen.sum(axis=0)
        columns = self.in_blocks(seen.transpose(1, 2, 0))
        self._products += columns @ columns.swapaxes(1, 2)

    @property
    def mean(self) -> Array:
        assert self._origin is not None
        return np.asarray(self._origin + self._sum / self.count, np.float32)

    @property
    def covariance(self) -> Array:
        offset = self.in_blocks((self._sum / self.count).astype(np.float32)[..., None])
        return np.asarray(self._products / self.count - offset * offset.swapaxes(1, 2))

    def by_channel(self) -> tuple[Array, Array]:
        """The mean and the variance of each input channel, averaged over the taps."""
        variances = self.from_blocks(np.einsum("bii->bi", self.covariance)[..., None])
        taps = math.prod(self._window.kernel)
        return self.mean.reshape(-1, taps).mean(axis=1), variances.reshape(-1, taps).mean(axis=1)

    def in_blocks(self, values: Array) -> Array:
        """From `[groups, width, n]` to `[groups x blocks, block, n]`, with zeros to fill the last block."""
        padded = np.zeros((len(values), self.blocks * self.block, values.shape[2]), np.float32)
        padded[:, : self.width] = values
        return padded.reshape(-1, self.block, values.shape[2])

    def from_blocks(self, values: Array) -> Array:
        return values.reshape(self._window.groups, -1, values.shape[2])[:, : self.width]


def _patches(values: Array, window: Window, limit: int, rng: np.random.Generator) -> Array:
    """`[windows, channels, taps]`, at random places."""
    space = values.shape[2:]
    if not window.kernel:
        ones = (1,) * len(space)
        window = Window(window.groups, kernel=ones, strides=ones, dilations=ones, pads=(0, 0) * len(space))
    starts, counts = zip(*(_extent(window, axis, size) for axis, size in enumerate(space)), strict=True)
    total = len(values) * math.prod(counts)
    chosen = np.sort(rng.choice(total, min(limit, total), replace=False))
    sample, *places = np.unravel_index(chosen, (len(values), *counts))
    taps = np.indices(window.kernel).reshape(len(space), -1)
    where = [
        start + place[:, None] * stride + tap * dilation
        for start, place, stride, tap, dilation in zip(
            starts, places, window.strides, taps, window.dilations, strict=True
        )
    ]
    inside = [at.clip(0, size - 1) for at, size in zip(where, space, strict=True)]
    found = np.moveaxis(values, 1, -1)[(sample[:, None], *inside)]
    found[np.not_equal(where, inside).any(axis=0)] = 0
    return np.asarray(found.swapaxes(1, 2))


def _extent(window: Window, axis: int, size: int) -> tuple[int, int]:
    """Where the first window starts on one axis, and how many there are."""
    span, stride = (window.kernel[axis] - 1) * window.dilations[axis] + 1, window.strides[axis]
    if window.auto_pad.startswith("SAME"):
        count = -(-size // stride)
        padding = max((count - 1) * stride + span - size, 0)
        before = padding - padding // 2 if window.auto_pad == "SAME_LOWER" else padding // 2
        return -before, count
    before, after = window.pads[axis], window.pads[axis + len(window.kernel)]
    return -before, (before + size + after - span) // stride + 1
