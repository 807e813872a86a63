"""The image processors of transformers whose resizing is more than a filter and a fit."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np
from PIL import Image

from trt_pipeline.inputs.image.resampling import bilinear
from trt_pipeline.records.placement import Placement, Size
from trt_pipeline.shapes import Array

Processor = Literal["owlv2", "donut", "donut_aligned", "zoedepth"]


def place(processor: Processor, original: Size, canvas: Size) -> Placement:
    """To the nearest pixel. A page that `donut_aligned` turns is placed as if it were upright."""
    if processor == "owlv2":
        width, height = (max(1, round(side * to / max(original))) for side, to in zip(original, canvas, strict=True))
        return Placement(original, (width, height), (0, 0), canvas)
    if processor == "zoedepth":
        margins = np.array(_reflected_margins(original))
        x, y = np.rint(margins * canvas / (original + 2 * margins)).astype(int).tolist()
        return Placement(original, (max(1, canvas[0] - 2 * x), max(1, canvas[1] - 2 * y)), (x, y), canvas)
    width, height = _donut_sizes(original, canvas)[1]
    return Placement(original, (width, height), ((canvas[0] - width) // 2, (canvas[1] - height) // 2), canvas)


def fill(processor: Processor, image: Image.Image, canvas: Size, interpolation: str) -> Array:
    """The whole canvas, as `[H,W,C]` grey levels."""
    if processor == "owlv2":
        return _owlv2(image, canvas)
    if processor == "zoedepth":
        return _zoedepth(image, canvas)
    if processor == "donut_aligned" and (image.width - image.height) * (canvas[0] - canvas[1]) < 0:
        image = image.transpose(Image.Transpose.ROTATE_270)
    page, offset = Image.new(image.mode, canvas), place(processor, image.size, canvas).offset
    for size in _donut_sizes(image.size, canvas):
        image = image.resize(size, Image.Resampling[interpolation.upper()])
    page.paste(image, offset)
    return np.atleast_3d(np.asarray(page))


def _owlv2(image: Image.Image, canvas: Size) -> Array:
    """Padded to a square, blurred by as much as it shrinks, and sampled."""
    from scipy.ndimage import gaussian_filter1d

    side = max(image.size)
    pixels = np.atleast_3d(np.asarray(image.crop((0, 0, side, side)), np.float32))
    if side > max(canvas):
        for axis, target in enumerate(canvas[::-1]):
            sigma = (side / target - 1) / 2
            pixels = gaussian_filter1d(pixels, sigma, axis, mode="mirror", radius=math.ceil(3 * sigma))
    return bilinear(pixels, Placement((side, side), canvas, (0, 0), canvas))


def _zoedepth(image: Image.Image, canvas: Size) -> Array:
    """Framed in its own reflection, and stretched so that the corner pixels stay the corners."""
    from scipy.ndimage import zoom

    x, y = _reflected_margins(image.size)
    pixels = np.pad(np.atleast_3d(np.asarray(image)), [(y, y), (x, x), (0, 0)], mode="reflect")
    factors = np.divide(canvas[::-1], pixels.shape[:2])
    return np.dstack([zoom(plane, factors, np.float32, order=1, mode="nearest") for plane in pixels.transpose(2, 0, 1)])


def _reflected_margins(size: Size) -> Size:
    return int(3 * math.sqrt(size[0] / 2)), int(3 * math.sqrt(size[1] / 2))


def _donut_sizes(original: Size, canvas: Size) -> tuple[Size, Size]:
    """The shorter side first becomes the canvas's shorter side. What then overhangs is shrunk again."""
    width, height = (side * min(canvas) // min(original) for side in original)
    longer = 0 if width >= height else 1
    fitted = min((width, height)[longer], canvas[longer])
    across, down = (max(1, side * fitted // max(width, height)) for side in (width, height))
    return (width, height), (across, down)
