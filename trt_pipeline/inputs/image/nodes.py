"""Preprocessing as ONNX nodes: what `Preprocessing` does in numpy, for passes that move it into the engine."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.inputs.image.plan import LUMA, Preprocessing
from trt_pipeline.inputs.image.resampling import taps
from trt_pipeline.records.placement import Placement


def from_frames(plan: Preprocessing, frames: Value, placement: Placement, order: str) -> Value:
    """The float32 input that `plan` makes of uint8 `[B,H,W,3]` frames, whose channels are in `order`."""
    g = frames.builder
    # TensorRT can only cast uint8. It fuses that cast into the resize, unless a transpose comes between them.
    x = _bilinear(frames.astype(np.float32), placement)
    if plan.channel_order == "grey":
        x = g.reduce("Sum", x * np.array(LUMA[:: -1 if order == "bgr" else 1]), 3, keepdims=True)
    elif plan.channel_order != order:
        x = swap_red_and_blue(x, 3)
    left, top, right, bottom = placement.padding
    widths = [0, top, left, 0, 0, bottom, right, 0]
    if plan.pad_normalised:
        x = g.op("Pad", normalise(plan, x, axes_after_channels=0), g.ints(widths))
        return g.transpose(x, [0, 3, 1, 2]) if plan.layout == "nchw" else x
    if any(widths):
        x = g.op("Pad", x, g.ints(widths), g.like(plan.pad_value, x))
    if plan.layout == "nchw":
        return normalise(plan, g.transpose(x, [0, 3, 1, 2]), axes_after_channels=2)
    return normalise(plan, x, axes_after_channels=0)


def _bilinear(x: Value, placement: Placement) -> Value:
    """Gathers rather than Resize: they read only what a crop keeps, and their coordinates are exact in FP16."""
    g, (left, top, right, bottom) = x.builder, placement.visible
    for axis, side, start, stop in ((1, 1, top, bottom), (2, 0, left, right)):
        lower, upper, weight = taps(placement.original[side], placement.resized[side], start, stop)
        if len(lower) == placement.original[side] == placement.resized[side]:
            continue
        near = g.op("Gather", x, g.constant(lower), axis=axis)
        if weight.any():  # not so when 1920 shrinks to 640, where every sample falls on a pixel
            far = g.op("Gather", x, g.constant(upper), axis=axis)
            near = near + (far - near) * weight.reshape(-1, *[1] * (3 - axis))
        x = near
    return x


def normalise(plan: Preprocessing, pixels: Value, *, axes_after_channels: int) -> Value:
    mean, std = (np.reshape(values, [-1, *[1] * axes_after_channels]) for values in (plan.mean, plan.std))
    # Subtracting before scaling keeps every step within the range of the pixels, which FP16 can hold.
    centred = pixels - mean / plan.scale if mean.any() else pixels
    return centred * (plan.scale / std) if (std != plan.scale).any() else centred


def swap_red_and_blue(pixels: Value, axis: int, channels: int = 3) -> Value:
    g = pixels.builder
    return g.op("Gather", pixels, g.ints([2, 1, 0, *range(3, channels)]), axis=axis)
