"""The ways in which exporters spell out LayerNorm and RMSNorm."""

from __future__ import annotations

from trt_pipeline.graph.pattern import Pattern, op, scalar, tensor

x, scale, bias, epsilon = tensor("x"), tensor("scale"), tensor("bias"), scalar("epsilon")


def mean(t: Pattern) -> Pattern:
    total = op("ReduceSum", t)
    by_sum = total / scalar().noted("count") | total * scalar().noted("share")
    reduced = op("ReduceMean", t) | op("GlobalAveragePool", t) | by_sum
    return (reduced | op("Unsqueeze", reduced) | op("Reshape", reduced)).noted("mean")


def square(t: Pattern) -> Pattern:
    return t**2 | t * t


def root(variance: Pattern) -> Pattern:
    steadied = variance + epsilon | variance
    return (op("Sqrt", steadied) | steadied**0.5).noted("root")


def inverse_root(variance: Pattern) -> Pattern:
    power = ((variance + epsilon | variance) ** -0.5).noted("root")
    return op("Reciprocal", root(variance)) | 1 / root(variance) | power


def normalised(t: Pattern, variance: Pattern) -> Pattern:
    """A scale that comes last is not part of this, so that a norm is still found when that is no scale."""
    gain = inverse_root(variance)
    return (t | scale * t) / root(variance) | gain * (t | scale * t) | (gain * scale | scale / root(variance)) * t


def shifted_variance(t: Pattern) -> Pattern:
    """E[t^2] - E[t]^2, which Keras and Flax keep from going below zero."""
    difference = mean(square(t)) - square(mean(t))
    return difference.then_maybe(lambda d: op("Max", d, 0) | op("Relu", d) | op("Clip", d, 0))


def folded(gain: Pattern) -> Pattern:
    """TensorFlow's `batch_normalization`, which Keras uses: one multiplication of x, and one addition."""
    shift = mean(x) * gain
    negated = -mean(x) * gain | -shift
    return gain * x + (bias - shift | negated + bias | negated) | gain * x - shift


centred = x - mean(x) | x + -mean(x)
variance = mean(square(centred)) | shifted_variance(x) | shifted_variance(centred)

LAYER_NORM = normalised(centred, variance) | folded(inverse_root(variance) * scale) | folded(inverse_root(variance))
RMS_NORM = normalised(x, mean(square(x)))
#: A common slip, which computes something else.
LATE_EPSILON = tensor("numerator") / (root(variance | mean(square(x))) + scalar())
SCALED, BIASED = x * scale, x + bias
