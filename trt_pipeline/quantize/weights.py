"""Rounding a layer's weights so that its output, rather than each weight, changes least.

Inputs are correlated, so the error of one weight can be made up for by those that are not yet rounded. This is the
method of GPTQ (Frantar et al., 2022). What remains of the error has a mean, which the bias takes back.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trt_pipeline.quantize.activations import Activation
from trt_pipeline.quantize.grid import Grid
from trt_pipeline.quantize.layers import Layer
from trt_pipeline.quantize.statistics import Moments
from trt_pipeline.shapes import Array

#: This share of the mean variance is added to every input's, so that chance correlations are not relied on.
#: It grows where there are fewer observations for each input than this.
_DAMPING, _ENOUGH_OBSERVATIONS = 0.05, 5
#: FP8 has the same steps in every octave, so any scale in one will do, and some happen to suit a channel's weights.
#: Up to this many are tried, and fewer where that would mean rounding more than this many weights.
_MOST_SCALES, _MOST_TRIED = 8, 1 << 21


@dataclass(frozen=True)
class Weights:
    #: In the layer's own layout, and the grid's type.
    values: Array
    #: One for each index of the layer's `axis`.
    scales: Array
    #: What to add to each output channel.
    correction: Array


def fit_weights(layer: Layer, moments: Moments, activation: Activation, grid: Grid) -> Weights:
    groups, outputs, inputs, taps = layer.matrix.shape
    factors = np.ones(groups * inputs, np.float32) if activation.factors is None else activation.factors
    factors = factors.reshape(groups, 1, inputs, 1)
    exact = layer.matrix / factors
    if layer.is_transposed:  # its groups lie along the other axis, so they share their scales
        scales = grid.scale_for(np.abs(exact).max(axis=(0, 2, 3), keepdims=True))
        rounded = grid.round(exact / scales)
    else:
        spread = np.repeat(factors, taps, axis=3).reshape(groups, -1, 1)
        columns, scales = _round_at_best_scales(exact.reshape(groups, outputs, -1), moments, spread, grid)
        rounded, scales = columns.swapaxes(1, 2).reshape(exact.shape), scales.reshape(groups, outputs, 1, 1)

    mean = moments.mean.reshape(groups, 1, inputs, -1)
    correction = ((exact - rounded * scales) * (mean * factors)).sum(axis=(2, 3))
    if layer.is_transposed:
        correction /= np.prod(layer.window.strides)  # each output gets only that share of the taps
    if activation.shifts is not None:
        correction += (rounded * scales * (activation.shifts.reshape(factors.shape) * factors)).sum(axis=(2, 3))
    return Weights(layer.as_weights(rounded.astype(grid.dtype)), scales.ravel(), correction.ravel())


def _round_at_best_scales(rows: Array, moments: Moments, factors: Array, grid: Grid) -> tuple[Array, Array]:
    """From `[groups, outputs, inputs x taps]` to steps of the grid as columns, and the scale of each column."""
    count = 1 if grid.is_uniform else int(np.clip(_MOST_TRIED // rows.size, 1, _MOST_SCALES))
    # As [groups, inputs x taps, tries, outputs].
    scales = grid.scale_for(np.abs(rows).max(axis=2)[:, None, None] * 2 ** (np.arange(count)[:, None] / count))
    exact = rows.swapaxes(1, 2)[:, :, None] / scales
    blocks, losses = _round_in_turn(
        moments.in_blocks(exact.reshape(*exact.shape[:2], -1)), _damped_covariance(moments, factors), grid
    )
    losses = losses.reshape(len(rows), -1, *exact.shape[2:]).sum(axis=1, keepdims=True) * np.square(scales)
    best, rounded = losses.argmin(axis=2, keepdims=True), moments.from_blocks(blocks).reshape(exact.shape)
    return np.take_along_axis(rounded, best, axis=2)[:, :, 0], np.take_along_axis(scales, best, axis=2)


def _damped_covariance(moments: Moments, factors: Array) -> Array:
    factors = moments.in_blocks(factors)
    covariance = (moments.covariance * factors * factors.swapaxes(1, 2)).astype(np.float64)
    variances = np.einsum("bii->bi", covariance)
    damping = _DAMPING * max(_ENOUGH_OBSERVATIONS * moments.block / moments.count, 1)
    variances += damping * np.abs(variances).mean(axis=1, keepdims=True) + np.finfo(np.float32).tiny
    return np.asarray(covariance)


def _round_in_turn(exact: Array, covariance: Array, grid: Grid) -> tuple[Array, Array]:
    """`exact` is `[blocks, inputs, outputs]`. Also returns the squared error of each block's outputs."""
    # The inputs that will cause the most error go first, while the most others are left to make up for it.
    harm = np.einsum("bii->bi", covariance) * (1 if grid.is_uniform else np.einsum("bio,bio->bi", exact, exact))
    block, order = np.arange(len(exact))[:, None], np.argsort(-harm, axis=1, kind="stable")
    exact, covariance = exact[block, order], covariance[block[..., None], order[..., None], order[:, None]]
    # With covariance = U U' and U upper triangular, column i of U says how input i stands in for the earlier ones.
    upper = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
    own = np.einsum("bii->bi", upper)
    feedback = np.ascontiguousarray((upper / own[:, None]).swapaxes(1, 2), np.float32)

    rounded, errors, losses = np.empty_like(exact), np.empty_like(exact), np.zeros_like(exact[:, 0], np.float64)
    for i in range(exact.shape[1]):
        wanted = exact[:, i] + (feedback[:, i : i + 1, :i] @ errors[:, :i])[:, 0]
        rounded[block[:, 0], order[:, i]] = nearest = grid.round(wanted)
        errors[:, i] = exact[:, i] - nearest
        losses += np.square((wanted - nearest) * own[:, i : i + 1])
    return rounded, losses
