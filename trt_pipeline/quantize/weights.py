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
    # The groups of a transposed convolution lie along the other axis, so they share their scales.
    scales = grid.scale_for(np.abs(exact).max(axis=(0, 2, 3) if layer.is_transposed else (2, 3), keepdims=True))
    if layer.is_transposed:
        rounded = grid.round(exact / scales)
    else:
        spread = np.repeat(factors, taps, axis=3).reshape(groups, -1, 1)
        columns = (exact / scales).reshape(groups, outputs, -1).swapaxes(1, 2)
        rounded = _round_in_turn(columns, moments, spread, grid).swapaxes(1, 2).reshape(exact.shape)

    mean = moments.mean.reshape(groups, 1, inputs, -1)
    correction = ((exact - rounded * scales) * (mean * factors)).sum(axis=(2, 3))
    if layer.is_transposed:
        correction /= np.prod(layer.window.strides)  # each output gets only that share of the taps
    if activation.shifts is not None:
        correction += (rounded * scales * (activation.shifts.reshape(factors.shape) * factors)).sum(axis=(2, 3))
    return Weights(layer.as_weights(rounded.astype(grid.dtype)), scales.ravel(), correction.ravel())


def _round_in_turn(columns: Array, moments: Moments, factors: Array, grid: Grid) -> Array:
    """`columns` is `[groups, inputs x taps, outputs]`, in steps of the grid."""
    factors = moments.in_blocks(factors)
    covariance = (moments.covariance * factors * factors.swapaxes(1, 2)).astype(np.float64)
    variances = np.einsum("bii->bi", covariance)
    damping = _DAMPING * max(_ENOUGH_OBSERVATIONS * moments.block / moments.count, 1)
    variances += damping * np.abs(variances).mean(axis=1, keepdims=True) + np.finfo(np.float32).tiny
    # With covariance = U D U' and U upper triangular, column i of U says how input i stands in for the earlier ones.
    upper = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
    feedback = np.ascontiguousarray((upper / np.einsum("bii->bi", upper)[:, None]).swapaxes(1, 2), np.float32)

    exact = moments.in_blocks(columns)
    rounded, errors = np.empty_like(exact), np.empty_like(exact)
    for i in range(moments.block):
        rounded[:, i] = grid.round(exact[:, i] + (feedback[:, i : i + 1, :i] @ errors[:, :i])[:, 0])
        errors[:, i] = exact[:, i] - rounded[:, i]
    return moments.from_blocks(rounded)
