"""How much each candidate overlaps each other one, as `[B,K,K]`."""

from __future__ import annotations

from trt_pipeline.graph.builder import Builder, Value

#: Ultralytics' guards against dividing by zero and against overflow, which are part of its ProbIoU.
_TINY, _FAR = 1e-7, 100.0


def pairwise_iou(g: Builder, boxes: Value) -> Value:
    """From `[B,K,4]`. Two boxes without area give NaN, which is above no threshold."""
    x1, y1, x2, y2 = g.split(boxes, [1, 1, 1, 1], axis=2)

    def extent_and_overlap(start: Value, end: Value) -> tuple[Value, Value]:
        low, high = g.minimum(start, end), g.maximum(start, end)
        return high - low, g.op("Relu", g.minimum(high, _across(high)) - g.maximum(low, _across(low)))

    (width, shared_width), (height, shared_height) = extent_and_overlap(x1, x2), extent_and_overlap(y1, y2)
    area, shared = width * height, shared_width * shared_height
    return shared / (area + _across(area) - shared)


def pairwise_probiou(g: Builder, boxes: Value, angles: Value) -> Value:
    """From corners `[B,K,4]` and angles `[B,K]`: one minus the Hellinger distance of the boxes as Gaussians."""
    x1, y1, x2, y2 = g.split(boxes, [1, 1, 1, 1], axis=2)
    x, y, width, height = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
    along, athwart = width * width / 12, height * height / 12
    cos, sin = (g.op(name, g.unsqueeze(angles, 2)) for name in ("Cos", "Sin"))
    covariance = along * cos * cos + athwart * sin * sin, along * sin * sin + athwart * cos * cos
    xx, yy, xy = (entry + _across(entry) for entry in (*covariance, (along - athwart) * cos * sin))
    dx, dy = x - _across(x), y - _across(y)

    determinant = g.op("Relu", xx * yy - xy * xy)
    root = g.op("Abs", width * height) / 12  # of a box's own determinant, which turning does not change
    apart = (xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy) / (determinant + _TINY) / 4
    unlike = g.op("Log", determinant / (4 * root * _across(root) + _TINY) + _TINY) / 2
    distance = g.minimum(g.maximum(apart + unlike, _TINY), _FAR)
    return 1 - g.op("Sqrt", 1 - g.op("Exp", 0 - distance) + _TINY)


def _across(column: Value) -> Value:
    return column.builder.transpose(column, [0, 2, 1])
