"""Resizing as Pillow does it, which averages when it shrinks, and as OpenCV does it, which does not."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from trt_pipeline.records.placement import Placement
from trt_pipeline.shapes import Array

#: How many canvases a resized image may cover before only its visible part is computed.
_MAX_OVERHANG = 16


def antialiased(image: Image.Image, placement: Placement, interpolation: str) -> Array:
    """The visible part of the resized image, as uint8 `[H,W,C]`."""
    kernel = Image.Resampling[interpolation.upper()]
    if math.prod(placement.resized) <= _MAX_OVERHANG * math.prod(placement.canvas):
        return np.atleast_3d(np.asarray(image.resize(placement.resized, kernel).crop(placement.visible)))
    left, top, right, bottom = placement.visible
    box = placement.to_original(np.add(placement.visible, placement.offset * 2), clip=True)
    return np.atleast_3d(np.asarray(image.resize((right - left, bottom - top), kernel, tuple(box))))


def bilinear(pixels: Array, placement: Placement) -> Array:
    """The visible part of `[...,H,W,C]` pixels after OpenCV's `INTER_LINEAR`, as float32 and not rounded."""
    left, top, right, bottom = placement.visible
    for axis, side, start, stop in ((-3, 1, top, bottom), (-2, 0, left, right)):
        lower, upper, weight = taps(placement.original[side], placement.resized[side], start, stop)
        weight = weight.reshape(-1, *[1] * (-axis - 1))
        pixels = pixels.take(lower, axis) * (1 - weight) + pixels.take(upper, axis) * weight
    return pixels


def taps(original: int, resized: int, start: int, stop: int) -> tuple[Array, Array, Array]:
    """For the resized pixels from `start` to `stop`: the two original pixels around each, and the second's weight."""
    centres = ((np.arange(start, stop) + 0.5) * original / resized - 0.5).clip(0, original - 1)
    lower = centres.astype(np.int64)
    return lower, np.minimum(lower + 1, original - 1), (centres - lower).astype(np.float32)
