"""Fitting a site's tensor to the grid: its clip, and how far to centre and equalise its channels.

TensorRT's grids are symmetric, and it gives an activation one scale. So a channel that is never negative wastes half
of INT8, and one that is a hundredth of the largest gets a single step. In FP8, a channel's mean takes the bits that
its variation needs. Where the site allows it, each channel is therefore shifted and multiplied by a factor, which the
layer's bias and weights undo. That moves error from the input to the weights, and leaves less room for values that no
sample showed, so every choice is scored by its error, with ranges from one half of the samples and values from the
other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.quantize.calibrate import SiteStatistics
from trt_pipeline.quantize.grid import Grid
from trt_pipeline.quantize.layers import QdqSite
from trt_pipeline.quantize.noise import Noise, Tails
from trt_pipeline.quantize.statistics import Distribution
from trt_pipeline.shapes import Array

#: 0 leaves the channels as they are, and 1 gives all the same range.
_STRENGTHS = (0.25, 0.5, 0.7, 0.85, 1.0)
#: As multiples of the largest value seen. FP8 loses nothing by leaving room above the samples.
_CLIPS, _FP8_CLIP = 2.0 ** (np.arange(-12, 5) / 4), 2.0
#: A channel that hardly ever fired is taken to reach this share of a typical one's range.
_LEAST_RANGE = 1 / 8
_LARGEST_FACTOR = 1024.0
#: Factors and shifts are more arithmetic, so each must leave at most this share of the squared error.
_WORTHWHILE = 0.95
#: A shift keeps TensorRT from fusing a ReLU with its layer and an INT8 node, so it must more than double the range.
_WORTHWHILE_AFTER_RELU = 0.25


@dataclass(frozen=True)
class Activation:
    """The tensor is quantised as `(x - shifts) * factors / scale`. Either is `None` where it would do nothing."""

    scale: Array
    factors: Array | None = None
    shifts: Array | None = None


@dataclass(frozen=True)
class _Choice:
    strength: float
    centred: bool
    clip: float
    error: float


def fit_activation(site: QdqSite, observed: SiteStatistics, grid: Grid, options: PrecisionOptions) -> Activation:
    halves = observed.used_halves
    noise = Noise(halves, grid, [(layer, observed.of(layer)) for layer in site.layers])
    worthwhile = _WORTHWHILE_AFTER_RELU if site.follows_a_relu and grid.is_uniform else _WORTHWHILE
    shift_below = worthwhile if options.equalize and site.can_shift else 0
    return _fit(halves, noise, grid, options, options.equalize and site.can_scale, shift_below)


def fit_scale(halves: Sequence[Distribution], grid: Grid, options: PrecisionOptions) -> Array:
    """For a tensor that no layer reads."""
    return _fit(halves, Noise(halves, grid), grid, options, can_scale=False, shift_below=0).scale


def _fit(
    halves: Sequence[Distribution],
    noise: Noise,
    grid: Grid,
    options: PrecisionOptions,
    can_scale: bool,
    shift_below: float,
) -> Activation:
    """Shifts are used if they leave less than `shift_below` of the error."""
    clips = np.array([_FP8_CLIP]) if not grid.is_uniform else _CLIPS if options.method == "mse" else np.ones(1)
    pairs = [
        (_Ranges(fitted.low, fitted.high, noise.centres, grid), Tails(tried))
        for fitted, tried in zip(halves, reversed(halves), strict=True)
    ]

    def choose(strength: float, centred: bool) -> _Choice:
        errors = np.zeros(len(clips))
        for ranges, tails in pairs:
            factors, peak = ranges.equalise(strength, centred)
            reach = peak * clips[:, None] / factors
            errors += noise.of_values(tails, ranges.shifts(reach) if centred else np.zeros_like(reach), reach)
        errors = errors / len(pairs) + noise.of_weights(factors)
        return _Choice(strength, centred, float(clips[errors.argmin()]), float(errors.min()))

    def choose_strength(centred: bool) -> _Choice:
        plain = choose(0.0, centred)
        if not can_scale:
            return plain
        scaled = min((choose(strength, centred) for strength in _STRENGTHS), key=lambda choice: choice.error)
        return scaled if scaled.error < _WORTHWHILE * plain.error else plain

    best = choose_strength(centred=False)
    if shift_below:
        rival = choose_strength(centred=True)
        best = rival if rival.error < shift_below * best.error else best

    low, high = np.min([half.low for half in halves], axis=0), np.max([half.high for half in halves], axis=0)
    whole = _Ranges(low, high, noise.centres, grid)
    factors, peak = whole.equalise(best.strength, best.centred)
    scale = grid.scale_for(peak * best.clip)
    shifts = _on_the_grid(whole.shifts(scale * grid.largest / factors), scale / factors, grid)
    return Activation(scale, factors if best.strength else None, shifts if best.centred else None)


class _Ranges:
    """Where each channel's values lie."""

    def __init__(self, low: Array, high: Array, centres: Array, grid: Grid) -> None:
        self._low, self._high, self._centres, self._grid = low, high, np.clip(centres, low, high), grid

    def equalise(self, strength: float, centred: bool) -> tuple[Array, float]:
        """Factors, and the largest magnitude after them. No factor is under 1, and the peak does not grow."""
        middles = (self._low + self._high) / 2 if self._grid.is_uniform else self._centres
        shifts = middles if centred else np.zeros_like(middles)
        ranges = np.maximum(self._high - shifts, shifts - self._low)
        if not (peak := float(ranges.max())):
            return np.ones_like(ranges), 1.0
        # A channel that is far from zero must not overflow when its factor is applied before its shift.
        least = np.maximum(_LEAST_RANGE * np.median(ranges), np.maximum(peak / _LARGEST_FACTOR, np.abs(shifts) / 16))
        return _as_fp16((peak / np.clip(ranges, np.minimum(least, peak), peak)) ** strength), peak

    def shifts(self, reach: Array) -> Array:
        """Where to put the middle of a grid that covers `reach` on either side."""
        if not self._grid.is_uniform:
            return np.broadcast_to(self._centres, reach.shape)
        # Both tails get their share of room to spare. The longer is clipped: the other is often a ReLU's floor.
        spare = 2 * reach - (self._high - self._low)
        tails = np.abs([self._low - self._centres, self._high - self._centres], dtype=np.float64)
        below, above = (tail ** np.where(spare > 0, 1, 4) + np.finfo(np.float64).tiny for tail in tails)
        return np.asarray(self._low + reach - spare * below / (below + above))


def _on_the_grid(shifts: Array, steps: Array, grid: Grid) -> Array:
    """The nearest shifts that leave a zero exact. ReLUs make so many that its error would be a bias."""
    counts = shifts / steps
    return _as_fp16(np.where(np.abs(counts) < grid.largest + 1, grid.round(counts) * steps, shifts))


def _as_fp16(values: Array) -> Array:
    return values.astype(np.float16).astype(np.float32)
