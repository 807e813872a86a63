"""Predictions straight from a YOLO head's convolutions.

The sigmoid keeps order, so a box's best class can be taken on the logits, in whatever type they have. Only the
candidates are then widened and decoded, and nothing of size `[B,N,C]` is written.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.ops.nms.candidates import Predictions, take_rows, to_corners

#: The most levels, and anchors for a cell, that the plugin has room for.
MAX_LEVELS, MAX_ANCHORS = 5, 4


@dataclass(frozen=True)
class Decode:
    """How logits become boxes. Boxes are numbered by level, then anchor, row and column.

    With anchors (YOLOv5), a level is one tensor `[B,A*P,H,W]`, where P starts with x, y, width, height,
    objectness and the classes. With s for their sigmoids, the centre is `(2s - 0.5 + cell) * stride`, the size
    is `(2s)**2 * anchor`, and a score is objectness times the class's.

    Without (YOLOv8), a level is two: `[B,4*R,H,W]` and the classes, `[B,C,H,W]`. The first has the distances
    from the cell's middle to the left, top, right and bottom, in strides: each the mean of a softmax over R
    bins, or the value itself if R is 1.
    """

    classes: int
    strides: tuple[float, ...]
    #: Width and height in pixels, for each anchor of each level in turn.
    anchors: tuple[float, ...] = ()

    @property
    def anchors_per_cell(self) -> int:
        return len(self.anchors) // (2 * len(self.strides)) or 1


class Levels:
    """A head's logits, to be read for chosen boxes only. Their channel counts must be fixed."""

    def __init__(self, g: Builder, decode: Decode, logits: Sequence[Value]) -> None:
        self.g, self.decode = g, decode
        self._boxes, self._classes = (logits, logits) if decode.anchors else (logits[::2], logits[1::2])
        # Kept for each instance, so that nodes are shared between scores, boxes and extras.
        self._places = functools.cache(self._find_places)
        self.rows_at = functools.cache(lambda index: self._gather(self._classes, index))

    def predictions(self) -> Predictions:
        g, decode = self.g, self.decode
        sides = [(static_size(level.tensor, 2) or 0, static_size(level.tensor, 3) or 0) for level in self._classes]
        cells = [height * width for height, width in sides]
        return Predictions(
            best=g.concat([self._best(level) for level in self._classes], 1),
            scores_at=self._scores_at,
            boxes_at=lambda index, _: self._anchor_boxes(index) if decode.anchors else self._distance_boxes(index),
            class_count=g.ints([decode.classes]),
            fixed_boxes=sum(cells) * decode.anchors_per_cell if all(cells) else None,
            fixed_classes=decode.classes,
        )

    def _best(self, level: Value) -> Value:
        """Channels stay first here: only so does TensorRT read the logits in place, in one kernel."""
        g = self.g
        grid = g.reshape(level, [0, self.decode.anchors_per_cell, self._width(level), -1])
        if not self.decode.anchors:
            return g.reshape(_sigmoid(g.reduce("Max", grid, 2)), [0, -1])
        parts = grid[:, :, 5 : 5 + self.decode.classes], grid[:, :, 4:5]
        best, objectness = (_sigmoid(g.reduce("Max", part, 2)) for part in parts)
        return g.reshape(best * objectness, [0, -1])

    def _scores_at(self, index: Value) -> Value:
        rows = self.rows_at(index)
        if not self.decode.anchors:
            return _sigmoid(rows)
        return _sigmoid(rows[..., 5 : 5 + self.decode.classes]) * _sigmoid(rows[..., 4:5])

    def _anchor_boxes(self, index: Value) -> Value:
        g, places = self.g, self._places(index)
        shift, scale = g.split(2 * _sigmoid(self.rows_at(index)[..., :4]), [2, 2], axis=2)
        anchor = g.op("Gather", g.constant(np.reshape(self.decode.anchors, (-1, 2)), np.float32), places.anchor)
        return to_corners(g, g.concat([(shift + (places.cell - 0.5)) * places.stride, scale * scale * anchor], 2))

    def _distance_boxes(self, index: Value) -> Value:
        g, places = self.g, self._places(index)
        distances = self._gather(self._boxes, index)
        if (bins := self._width(self._boxes[0]) // 4) > 1:
            shares = g.op("Softmax", g.reshape(distances, [0, 0, 4, bins]), axis=3)
            distances = g.reduce("Sum", shares * np.arange(bins), 3)
        before, after = g.split(distances, [2, 2], axis=2)
        middle = places.cell + 0.5
        return g.concat([middle - before, middle + after], 2) * places.stride

    def _gather(self, levels: Sequence[Value], index: Value) -> Value:
        """`[B,K,P]`, in FP32. Joining the levels first would copy them, so each is asked for every box."""
        g, places = self.g, self._places(index)
        found = [
            take_rows(g, self._channels_last(level), row, self._width(level))
            for level, row in zip(levels, places.rows, strict=True)
        ]
        return _choose([g.unsqueeze(inside, 2) for inside in places.inside], found).astype(np.float32)

    def _find_places(self, index: Value) -> _Places:
        g, count = self.g, self.decode.anchors_per_cell
        inside, rows, columns = [], [], []
        for number, level in enumerate(self._classes):
            width = g.size(level, 3)
            cells = g.size(level, 2) * width
            inside.append((index > -1) & (index < cells * count))
            local = g.where(inside[-1], index, 0)
            anchor = local / cells
            cell = local - anchor * cells
            y = cell / width
            rows.append(cell * count + anchor)
            columns.append((cell - y * width, y, anchor + number * count))
            index = index - cells * count
        x, y, anchor = (_choose(inside, column) for column in zip(*columns, strict=True))
        strides = g.constant(np.repeat(self.decode.strides, count)[:, None], np.float32)
        cell = g.concat([g.unsqueeze(x, 2), g.unsqueeze(y, 2)], 2).astype(np.float32)
        return _Places(inside, rows, cell, anchor, g.op("Gather", strides, anchor))

    def _channels_last(self, level: Value) -> Value:
        """`[B,H*W*A,P]`, which is how TensorRT's convolutions lay it out anyway."""
        return self.g.reshape(self.g.transpose(level, [0, 2, 3, 1]), [0, -1, self._width(level)])

    def _width(self, level: Value) -> int:
        return int(level.tensor.shape[1]) // self.decode.anchors_per_cell


@dataclass(frozen=True)
class _Places:
    """Where the boxes of an index `[B,K]` lie."""

    #: For each level: whether the box is on it, and its row there.
    inside: list[Value]
    rows: list[Value]
    cell: Value  # [B,K,2]: column and row
    anchor: Value  # [B,K], counted over all levels
    stride: Value  # [B,K,1]


def _choose(conditions: Sequence[Value], values: Sequence[Value]) -> Value:
    chosen = values[0]
    for condition, value in zip(conditions[1:], values[1:], strict=True):
        chosen = value.builder.where(condition, value, chosen)
    return chosen


def _sigmoid(logits: Value) -> Value:
    return logits.builder.op("Sigmoid", logits.astype(np.float32))
