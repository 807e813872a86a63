"""Preprocessing as ONNX nodes: what `Preprocessing` does in numpy, for passes that move it into the engine."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.preprocessing.plan import Preprocessing


def normalise(plan: Preprocessing, pixels: Value, *, axes_after_channels: int) -> Value:
    mean, std = (np.reshape(values, [-1, *[1] * axes_after_channels]) for values in (plan.mean, plan.std))
    # Subtracting before scaling keeps every step within the range of the pixels, which FP16 can hold.
    centred = pixels - mean / plan.scale if mean.any() else pixels
    return centred * (plan.scale / std) if (std != plan.scale).any() else centred


def swap_red_and_blue(pixels: Value, axis: int, channels: int = 3) -> Value:
    g = pixels.builder
    return g.op("Gather", pixels, g.ints([2, 1, 0, *range(3, channels)]), axis=axis)
