"""Where an image lies in an input."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trt_pipeline.shapes import Array

#: Width and height, in the order of a point's x and y.
Size = tuple[int, int]


@dataclass(frozen=True)
class Placement:
    """An image is resized from `original` to `resized`, and laid on the `canvas` with its corner at `offset`."""

    original: Size
    resized: Size
    #: Positive where there is padding, and negative where the image is cropped.
    offset: tuple[int, int]
    canvas: Size

    @property
    def zoom(self) -> Array:
        """The input's pixels for each of the image's, along x and y."""
        return np.divide(self.resized, self.original)

    @property
    def visible(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of the part of the resized image that is on the canvas."""
        (x, y), (width, height) = self.offset, self.resized
        return max(-x, 0), max(-y, 0), min(width, self.canvas[0] - x), min(height, self.canvas[1] - y)

    @property
    def padding(self) -> tuple[int, int, int, int]:
        """How much of the canvas is bare on the left, top, right and bottom."""
        (x, y), (left, top, right, bottom) = self.offset, self.visible
        return x + left, y + top, self.canvas[0] - x - right, self.canvas[1] - y - bottom

    def to_original(self, points: Array, *, clip: bool = False) -> Array:
        """From the input's pixels to the image's. The last axis has x and y in turn: points, or boxes' corners."""
        pairs = (_pairs(points) - self.offset) / self.zoom
        return np.reshape(pairs.clip(0, self.original) if clip else pairs, np.shape(points))

    def to_input(self, points: Array) -> Array:
        return np.reshape(_pairs(points) * self.zoom + self.offset, np.shape(points))

    def then(self, inner: Placement) -> Placement:
        """Where the image lies once its canvas has in turn been placed as `inner`, to the nearest pixel."""
        corners = inner.to_input(np.add([(0, 0), self.resized], self.offset))
        left, top, right, bottom = map(round, corners.ravel().tolist())
        return Placement(self.original, (max(right - left, 1), max(bottom - top, 1)), (left, top), inner.canvas)


def _pairs(points: Array) -> Array:
    return np.asarray(points, np.float64).reshape(-1, 2)
