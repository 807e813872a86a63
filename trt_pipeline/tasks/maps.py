"""Leading an output that covers the model's input, at any resolution, back to the photo."""

from __future__ import annotations

import numpy as np
from PIL import Image

from trt_pipeline.records.placement import Placement, Size
from trt_pipeline.shapes import Array

Region = tuple[float, float, float, float]


def whole(size: Size) -> Placement:
    """For a map that is of no photo."""
    return Placement(size, size, (0, 0), size)


def without_padding(placement: Placement, size: Size) -> Region:
    """The part of a map of this size that shows the photo."""
    left, top, right, bottom = placement.padding
    across, down = np.divide(size, placement.canvas).tolist()
    return left * across, top * down, size[0] - right * across, size[1] - bottom * down


def on_photo(plane: Array, placement: Placement, size: Size, unseen: float, *, smooth: bool = True) -> Array:
    """One plane of a map, laid over the photo at this size. What a crop kept from the model gets `unseen`."""
    corners = np.array(placement.visible) * np.tile(np.divide(size, placement.resized), 2)
    left, top, right, bottom = np.rint(corners).astype(int).tolist()
    image = Image.fromarray(plane.astype(np.float32))
    method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
    seen = np.asarray(
        image.resize((max(right - left, 1), max(bottom - top, 1)), method, without_padding(placement, image.size))
    )
    if seen.shape == size[::-1]:
        return seen
    result = np.full(size[::-1], unseen, np.float32)
    result[top:bottom, left:right] = seen
    return result
