"""How much each box of one list overlaps each of another, as `[B,K,N]`."""

from __future__ import annotations

from dataclasses import dataclass

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.nms.candidates import Candidates

#: Ultralytics' guards against dividing by zero and against overflow, which are part of its ProbIoU.
_TINY, _FAR = 1e-7, 100.0


@dataclass(frozen=True, eq=False)
class Shapes:
    corners: Value  # [B,K,4]
    angles: Value | None = None  # [B,K]

    @classmethod
    def of(cls, g: Builder, candidates: Candidates, angles: Value | None) -> Shapes:
        """`angles` is `[B,N]`."""
        return cls(candidates.boxes, None if angles is None else g.take_along(angles, candidates.sources, 1))


def overlaps(g: Builder, rows: Shapes, columns: Shapes) -> Value:
    """ProbIoU if the boxes have angles, and otherwise IoU."""
    describe, measure = (_extents, _iou) if rows.angles is None else (_gaussians, _probiou)
    down = describe(g, rows)
    across = [g.transpose(each, [0, 2, 1]) for each in (down if columns is rows else describe(g, columns))]
    return measure(g, list(zip(down, across, strict=True)))


def _extents(g: Builder, shapes: Shapes) -> list[Value]:
    x1, y1, x2, y2 = g.split(shapes.corners, [1, 1, 1, 1], axis=2)
    left, right, top, bottom = g.minimum(x1, x2), g.maximum(x1, x2), g.minimum(y1, y2), g.maximum(y1, y2)
    return [left, right, top, bottom, (right - left) * (bottom - top)]


def _iou(g: Builder, pairs: list[tuple[Value, Value]]) -> Value:
    """Two boxes without area give NaN, which is above no threshold."""
    lefts, rights, tops, bottoms, areas = pairs
    width = g.op("Relu", g.minimum(*rights) - g.maximum(*lefts))
    shared = width * g.op("Relu", g.minimum(*bottoms) - g.maximum(*tops))
    return shared / (areas[0] + areas[1] - shared)


def _gaussians(g: Builder, shapes: Shapes) -> list[Value]:
    """The mean, the covariance's entries and the root of its determinant, which turning does not change."""
    assert shapes.angles is not None
    x1, y1, x2, y2 = g.split(shapes.corners, [1, 1, 1, 1], axis=2)
    width, height = x2 - x1, y2 - y1
    along, athwart = width * width / 12, height * height / 12
    cos, sin = (g.op(name, g.unsqueeze(shapes.angles, 2)) for name in ("Cos", "Sin"))
    xx, yy = along * cos * cos + athwart * sin * sin, along * sin * sin + athwart * cos * cos
    return [(x1 + x2) / 2, (y1 + y2) / 2, xx, yy, (along - athwart) * cos * sin, g.op("Abs", width * height) / 12]


def _probiou(g: Builder, pairs: list[tuple[Value, Value]]) -> Value:
    """One minus the Hellinger distance of the boxes as Gaussians."""
    dx, dy = (first - second for first, second in pairs[:2])
    xx, yy, xy = (first + second for first, second in pairs[2:5])
    root, other_root = pairs[5]
    determinant = g.op("Relu", xx * yy - xy * xy)
    apart = (xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy) / (determinant + _TINY) / 4
    unlike = g.op("Log", determinant / (4 * root * other_root + _TINY) + _TINY) / 2
    distance = g.minimum(g.maximum(apart + unlike, _TINY), _FAR)
    return 1 - g.op("Sqrt", 1 - g.op("Exp", 0 - distance) + _TINY)
