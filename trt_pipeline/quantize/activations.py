"""Fitting a site's tensor to the grid: its clip, and how far to equalise its channels.

TensorRT gives an activation one scale, so a channel that is a hundredth of the largest gets one step of INT8. Each
channel is therefore multiplied by a factor, and its weights divided by it. That moves error from the input to the
weights, and leaves less room for values that no sample showed, so every choice is scored by the error that it
causes in the layers' outputs, with ranges from one half of the samples and values from the other.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.quantize.calibrate import Observed
from trt_pipeline.quantize.grid import Grid
from trt_pipeline.quantize.layers import Site
from trt_pipeline.quantize.statistics import CENTRES, Distribution
from trt_pipeline.shapes import Array

#: 0 leaves the channels as they are, and 1 gives all the same range.
_STRENGTHS = (0.25, 0.5, 0.7, 0.85, 1.0)
#: As multiples of the largest value seen.
_CLIPS = 2.0 ** (np.arange(-12, 5) / 4)
#: A channel that hardly ever fired is taken to reach this share of a typical one's range.
_LEAST_RANGE = 1 / 8
_LARGEST_FACTOR = 1024.0
#: Factors and shifts are more arithmetic, so each must leave at most this share of the squared error.
_WORTHWHILE = 0.95
#: FP8 loses nothing by leaving room above the samples.
_FP8_HEADROOM = 2.0
#: What is left of the weights' squared rounding error once `weights.py` has compensated for it.
_COMPENSATED = 0.5
#: Rounding errors are independent, and later layers average them away. Clipping errors all point one way, and fall
#: on the strongest responses, which decide the answers. So their squares count this many times.
_CLIPPING_WEIGHT = 32.0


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


def fit_activation(site: Site, observed: Observed, grid: Grid, options: PrecisionOptions) -> Activation:
    halves = [half for half in observed.halves if half.counts.any()]
    low, high = np.min([half.low for half in halves], axis=0), np.max([half.high for half in halves], axis=0)
    if not grid.is_uniform:
        return Activation(grid.scale_for(_FP8_HEADROOM * max(-low.min(), high.max())))

    errors = _Errors(site, observed, halves, grid, _CLIPS if options.method == "mse" else np.ones(1))
    best = errors.best(0.0, centred=False)
    # Padding is zero after the shift, where it should be zero before it.
    can_centre = not any(layer.window.is_padded or layer.is_transposed for layer in site.layers)
    for centred in [False, True][: 1 + can_centre] if options.equalize else ():
        rival = min((errors.best(strength, centred) for strength in _STRENGTHS), key=lambda choice: choice.error)
        best = rival if rival.error < _WORTHWHILE * best.error else best
    factors, shifts, peak = _transform(low, high, best.strength, best.centred)
    return Activation(
        grid.scale_for(peak * best.clip), factors if best.strength else None, shifts if best.centred else None
    )


def _transform(low: Array, high: Array, strength: float, centred: bool) -> tuple[Array, Array, float]:
    """Factors, shifts, and the largest magnitude after them. No factor is under 1, and the peak does not grow."""
    shifts = _as_fp16((low + high) / 2) if centred else np.zeros_like(low)
    ranges = np.maximum(high - shifts, shifts - low)
    if not (peak := float(ranges.max())):
        return np.ones_like(low), shifts, 1.0
    # A channel that is far from zero must not overflow when its factor is applied before its shift.
    least = np.maximum(_LEAST_RANGE * np.median(ranges), np.maximum(peak / _LARGEST_FACTOR, np.abs(shifts) / 16))
    return _as_fp16((peak / np.clip(ranges, np.minimum(least, peak), peak)) ** strength), shifts, peak


def _as_fp16(values: Array) -> Array:
    return values.astype(np.float16).astype(np.float32)


class _Errors:
    """The expected squared error in a site's outputs, summed over their channels."""

    def __init__(self, site: Site, observed: Observed, halves: list[Distribution], grid: Grid, clips: Array) -> None:
        self._grid, self._clips = grid, clips
        self._pairs = list(zip(halves, map(_Tails, reversed(halves)), strict=True))
        #: How much of each input channel's squared error reaches the outputs.
        self._gains = sum(np.square(layer.matrix).sum(axis=(1, 3)).ravel() for layer in site.layers)
        self._layers = list(_weight_terms(site, observed))

    def best(self, strength: float, centred: bool) -> _Choice:
        errors = np.zeros(len(self._clips))
        for fitted, tried in self._pairs:
            factors, shifts, peak = _transform(fitted.low, fitted.high, strength, centred)
            reach = peak * self._clips[:, None] / factors
            rounding = np.square(reach / self._grid.largest) / 12 * (1 if centred else tried.nonzero)
            clipping = _CLIPPING_WEIGHT * tried.beyond(shifts - reach, shifts + reach)
            errors += (rounding + clipping) @ self._gains / len(self._pairs)
        errors += self._weight_error(factors)
        return _Choice(strength, centred, float(self._clips[errors.argmin()]), float(errors.min()))

    def _weight_error(self, factors: Array) -> float:
        total = 0.0
        for peaks, variances in self._layers:
            grouped = factors.reshape(len(peaks), 1, -1)
            steps = (peaks / grouped).max(axis=2) / self._grid.largest
            total += float(np.square(steps).sum(axis=1) @ (variances * np.square(grouped[:, 0])).sum(axis=1))
        return _COMPENSATED * total / 12


def _weight_terms(site: Site, observed: Observed) -> Iterator[tuple[Array, Array]]:
    """For each layer: its largest tap as `[groups, outputs, inputs]`, and its inputs' variance over all taps."""
    for layer in site.layers:
        moments, (groups, _, inputs, taps) = observed.of(layer), layer.matrix.shape
        variances = moments.from_blocks(np.einsum("bii->bi", moments.covariance)[..., None])
        yield np.abs(layer.matrix).max(axis=3), variances.reshape(groups, inputs, -1).mean(axis=2) * taps


class _Tails:
    """A distribution's running sums, from which the error of any clip follows at once."""

    def __init__(self, seen: Distribution) -> None:
        shares = seen.counts / seen.counts.sum(axis=1, keepdims=True, dtype=np.float64)
        values = np.clip(CENTRES, seen.low[:, None], seen.high[:, None])
        self._low, self._high = seen.low, seen.high
        self._sums = np.zeros((3, len(shares), len(CENTRES) + 1))
        np.cumsum([shares, shares * values, shares * values**2], axis=2, out=self._sums[..., 1:])
        #: Zeros, of which a ReLU makes many, are not rounded.
        self.nonzero = 1 - shares[:, CENTRES == 0].sum(axis=1)

    def beyond(self, low: Array, high: Array) -> Array:
        """Each channel's mean squared distance from `[low, high]`, which are `[clips, channels]`."""
        channels = np.arange(len(self._low))
        under = self._sums[:, channels, np.searchsorted(CENTRES, low)]
        over = self._sums[:, None, :, -1] - self._sums[:, channels, np.searchsorted(CENTRES, high, "right")]
        below, above = (
            squares - 2 * end * sums + end**2 * share for end, (share, sums, squares) in ((low, under), (high, over))
        )
        return np.asarray(below * (self._low < low) + above * (self._high > high))
