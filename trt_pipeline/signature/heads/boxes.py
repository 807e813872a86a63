"""What a head's values show about its boxes. Each function gives the readings that they leave possible."""

from __future__ import annotations

import math

import numpy as np

from trt_pipeline.records.head import BoxFormat, Head
from trt_pipeline.shapes import Array
from trt_pipeline.signature.heads.clues import VALUES, pyramid
from trt_pipeline.signature.heads.seen import Seen
from trt_pipeline.tasks.detection.head import as_corners, grid_shape

#: Boxes that are fractions of the image may still reach a little past it.
NORMALISED = 2
#: Offsets from a cell and logarithms of a size mostly stay below this, which pixels do not.
_UNDECODED = 8


def are_normalised(boxes: Array) -> bool:
    return bool(boxes.size and np.percentile(np.abs(boxes), 99) <= NORMALISED)


def grids(head: Head, seen: Seen) -> list[Head]:
    """Decoded boxes move across the image from cell to cell. YOLOX's offsets stay small, and some are negative."""
    boxes, strides = seen.boxes, pyramid(seen.size, seen.count)
    is_small = np.percentile(np.abs(boxes), 90) < _UNDECODED
    has_logarithms = (boxes[:, 2:] < 0).mean() > 0.005 or (
        np.percentile(boxes[:, :2], 90) < 1.5 and np.percentile(boxes[:, 2:], 90) > NORMALISED
    )
    if head.labelled or not (strides and is_small and has_logarithms):
        return [head.settled(VALUES, strides=())]
    if _roughness(seen, strides[::-1]) < 0.9 * _roughness(seen, strides):
        strides = strides[::-1]
    return [head.settled(VALUES, strides=strides, box_format="centre", y_first=False, normalised=False)]


def _roughness(seen: Seen, strides: tuple[int, ...]) -> float:
    """How much a box's size differs from that of the cell below it, if the levels come in this order."""
    assert seen.size
    shapes = [grid_shape(seen.size, stride) for stride in strides]
    levels = np.split(seen.table[0, :, 2:4], np.cumsum(list(map(math.prod, shapes)))[:-1])
    steps = (np.diff(level.reshape(*shape, 2), axis=0) for level, shape in zip(levels, shapes, strict=True))
    return float(sum(np.abs(step).sum() for step in steps))


def axis_orders(head: Head, seen: Seen) -> list[Head]:
    """Cells come row by row, so x jumps back at the end of each row and y only at the end of a level."""
    places = seen.table[0, :, :2]
    first, second = (np.diff(places, axis=0) < -np.ptp(places, axis=0) / 3).sum(axis=0)
    return [head.settled(VALUES, y_first=bool((seen.anchors or seen.scans_a_grid) and second > 3 * first + 8))]


def units(head: Head, seen: Seen) -> list[Head]:
    """Scores are fractions too, but lie near 0 where boxes spread over the image."""
    if not are_normalised(seen.boxes):
        return [head.settled(VALUES, normalised=False)]
    return [head.settled(VALUES, normalised=True)] if np.median(seen.boxes.max(axis=1)) > 0.15 else []


def box_formats(head: Head, seen: Seen) -> list[Head]:
    """A second corner lies past the first and moves with it from box to box, which a size does not."""
    boxes = seen.boxes
    ordered = (boxes[:, 2:] >= boxes[:, :2]).all(axis=1).mean()
    left, _, right, _ = np.diff(boxes, axis=0).T
    follows = (left @ right) / max(left @ left, 1e-12)
    has_negative_sizes = (boxes[:, 2:] < 0).mean() > 0.02
    moves_along = (0.2 if ordered > 0.98 else 0.5) < follows < 3
    # A list of detections may hold only a few large objects, whose corners do not move together.
    is_list_of_corners = head.labelled and (ordered > 0.98 or not are_normalised(boxes))
    formats: list[BoxFormat]
    if ordered < 0.7:
        formats = [] if has_negative_sizes or follows > 0.7 else ["centre"]
    elif has_negative_sizes or moves_along or is_list_of_corners:
        formats = ["corners"]
    else:
        is_settled = ordered <= 0.98 and (seen.is_dense or not are_normalised(boxes))
        formats = ["centre"] if is_settled else ["centre", "corners"]
    if head.extras == "angles":  # a rotated box has no corners until it is turned
        formats = ["centre"]
    if seen.anchors and formats == ["centre"]:
        is_shifted = _off_centre(head, seen, "corner_size") < _off_centre(head, seen, "centre") / 4
        formats = ["corner_size"] if is_shifted else formats
    return [head.settled(VALUES, box_format=each) for each in formats]


def covers_the_image(head: Head, seen: Seen) -> bool:
    """Whether a grid's boxes do. Distances from a cell, or boxes in units of their own, do not."""
    return not seen.anchors or bool(head.strides) or _off_centre(head, seen, head.box_format) < 0.15


def _off_centre(head: Head, seen: Seen, box_format: BoxFormat) -> float:
    """How far the mean box is from the middle of the image, as a share of that."""
    assert seen.size
    middle = as_corners(seen.boxes.mean(axis=0), box_format).reshape(2, 2).mean(axis=0)
    extent = 1 if are_normalised(seen.boxes) else np.array(seen.size if head.y_first else seen.size[::-1])
    return float(np.abs(middle / extent - 0.5).max())
