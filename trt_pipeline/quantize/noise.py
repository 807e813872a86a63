"""The squared error that quantising a site's tensor in some way is expected to cause in its layers' outputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trt_pipeline.quantize.grid import Grid
from trt_pipeline.quantize.layers import Layer
from trt_pipeline.quantize.statistics import CENTRES, Distribution, Moments
from trt_pipeline.shapes import Array

#: What is left of the weights' squared rounding error once `weights.py` has compensated for it.
_COMPENSATED = 0.5
#: Most rounding errors are independent, and later layers average them away. Those of values that are clipped, or
#: that round to zero, follow the signal and add up. So their squares count this many times.
_COHERENT_WEIGHT = 16.0


class Noise:
    """Errors are summed over the outputs' channels. With no layers, the tensor itself is the output."""

    def __init__(
        self, halves: Sequence[Distribution], grid: Grid, layers: Sequence[tuple[Layer, Moments]] = ()
    ) -> None:
        self._grid = grid
        #: How much of each input channel's squared error reaches the outputs.
        gains = [np.square(layer.matrix).sum(axis=(1, 3)).ravel() for layer, _ in layers]
        self._gains = np.sum(gains, axis=0) if layers else np.ones_like(halves[0].low)
        #: For each layer: its largest tap as `[groups, outputs, inputs]`, and its inputs' variance over all taps.
        self._layers = [
            (np.abs(layer.matrix).max(axis=3), moments.by_channel()[1] * layer.matrix.shape[3])
            for layer, moments in layers
        ]
        self._nonzero = np.mean([half.nonzero for half in halves], axis=0)
        mean, variance = layers[0][1].by_channel() if layers else np.zeros((2, len(self._gains)))
        #: The mean of each channel's values. Zeros, of which a ReLU makes many, stay exact, so they do not count.
        self.centres = mean / np.maximum(self._nonzero, np.finfo(np.float32).eps)
        self._spread = np.maximum(variance + mean * (mean - self.centres), 0)

    def of_values(self, tails: Tails, shifts: Array, reach: Array) -> Array:
        """For each row of `[choices, channels]`, where the grid covers `reach` on either side of `shifts`."""
        steps = reach * self._grid.finest / self._grid.largest
        rounding = np.square(steps) / 12 * self._nonzero
        rounding += self._grid.relative_noise * (self._spread + self._nonzero * np.square(self.centres - shifts))
        lost = tails.beyond(shifts - reach, shifts + reach) + tails.below(steps / 2)
        return np.asarray((rounding + _COHERENT_WEIGHT * lost) @ self._gains)

    def of_weights(self, factors: Array) -> float:
        """Only the part that depends on `factors`."""
        total = 0.0
        for peaks, variances in self._layers:
            grouped = factors.reshape(len(peaks), 1, -1)
            steps = (peaks / grouped).max(axis=2) * self._grid.finest / self._grid.largest
            total += float(np.square(steps).sum(axis=1) @ (variances * factors**2).reshape(len(peaks), -1).sum(axis=1))
        return _COMPENSATED * total / 12


class Tails:
    """A distribution's running sums, from which the error of any clip follows at once."""

    def __init__(self, seen: Distribution) -> None:
        shares = seen.counts / seen.counts.sum(axis=1, keepdims=True, dtype=np.float64)
        values = np.clip(CENTRES, seen.low[:, None], seen.high[:, None])
        self._low, self._high = seen.low, seen.high
        self._sums = np.zeros((3, len(shares), len(CENTRES) + 1))
        np.cumsum([shares, shares * values, shares * values**2], axis=2, out=self._sums[..., 1:])

    def below(self, size: Array) -> Array:
        """What the values that are smaller than `size`, which is `[clips, channels]`, add to each mean square."""
        first, last = self._sums[2, np.arange(len(self._low)), np.searchsorted(CENTRES, [-size, size])]
        return np.asarray(last - first)

    def beyond(self, low: Array, high: Array) -> Array:
        """Each channel's mean squared distance from `[low, high]`, which are `[clips, channels]`."""
        channels = np.arange(len(self._low))
        under = self._sums[:, channels, np.searchsorted(CENTRES, low)]
        over = self._sums[:, None, :, -1] - self._sums[:, channels, np.searchsorted(CENTRES, high, "right")]
        lower, upper = (
            squares - 2 * end * sums + end**2 * share for end, (share, sums, squares) in ((low, under), (high, over))
        )
        return np.where(self._low < low, lower, 0) + np.where(self._high > high, upper, 0)
