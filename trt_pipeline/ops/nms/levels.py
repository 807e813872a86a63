"""Predictions straight from a YOLO head's convolutions.

The sigmoid keeps order, so a box's best class can be taken on the logits, in whatever type they have. Only the
candidates are then widened and decoded, and nothing of size `[B,N,C]` is written.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.ops.nms.candidates import Predictions

#: The most levels, and anchors for a cell, that the plugin has room for.
MAX_LEVELS, MAX_ANCHORS = 5, 4
#: The columns that say where a box lies.
_ANCHOR, _ROW, _COLUMN = range(3)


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
    """A head's logits, to be read for chosen boxes only. Their channel counts must be fixed.

    TensorRT-RTX stores each kernel's source in the plan, at 130 KB or more, and writes a value's arithmetic out
    again for each use. So the steps here work on all the levels or all four corners at once where they can.
    """

    def __init__(self, g: Builder, decode: Decode, logits: Sequence[Value]) -> None:
        self.g, self.decode = g, decode
        self._boxes, self._classes = (logits, logits) if decode.anchors else (logits[::2], logits[1::2])
        self._cells = [g.size(level, 2) * g.size(level, 3) for level in self._classes]
        # Kept for each instance, so that nodes are shared between scores, boxes and extras.
        self._places = functools.cache(self._find_places)
        self.rows_at = functools.cache(lambda index: self._gather(self._classes, index))

    def predictions(self) -> Predictions:
        decode = self.decode
        sides = [(static_size(level.tensor, 2) or 0, static_size(level.tensor, 3) or 0) for level in self._classes]
        cells = [height * width for height, width in sides]
        return Predictions(
            best=self._best(),
            scores_at=self._scores_at,
            boxes_at=lambda index, _: self._anchor_boxes(index) if decode.anchors else self._distance_boxes(index),
            class_count=self.g.ints([decode.classes]),
            fixed_boxes=sum(cells) * decode.anchors_per_cell if all(cells) else None,
            fixed_classes=decode.classes,
        )

    def _best(self) -> Value:
        """Channels stay first here: only so does TensorRT read the logits in place, in one kernel."""
        g, decode = self.g, self.decode
        if not decode.anchors:
            return _sigmoid(g.reduce("Max", g.concat([g.reshape(level, [0, 0, -1]) for level in self._classes], 2), 1))
        grids = [g.reshape(level, [0, decode.anchors_per_cell, self._width(level), -1]) for level in self._classes]
        classes = g.reduce("Max", g.concat([grid[:, :, 5 : 5 + decode.classes] for grid in grids], 3), 2)
        best = _sigmoid(classes) * _sigmoid(g.concat([g.squeeze(grid[:, :, 4:5], 2) for grid in grids], 2))
        ends = list(accumulate(self._cells, initial=g.ints([0])))
        parts = (g.op("Slice", best, start, end, g.ints([2])) for start, end in pairwise(ends))
        return g.concat([g.reshape(part, [0, -1]) for part in parts], 1)

    def _scores_at(self, index: Value) -> Value:
        rows = self.rows_at(index)
        if not self.decode.anchors:
            return _sigmoid(rows)
        return _sigmoid(rows[..., 5 : 5 + self.decode.classes]) * _sigmoid(rows[..., 4:5])

    def _anchor_boxes(self, index: Value) -> Value:
        g, rows, places = index.builder, self.rows_at(index), self._places(index)
        shift, scale = (2 * _sigmoid(_columns(rows, [first, first + 1] * 2)) for first in (0, 2))
        halves = np.tile(np.reshape(self.decode.anchors, (-1, 2)), 2) * [-0.5, -0.5, 0.5, 0.5]
        anchor = g.squeeze(places.level * self.decode.anchors_per_cell + _columns(places.position, [_ANCHOR]), 2)
        half = g.op("Gather", g.constant(halves, np.float32), anchor)
        return self._in_pixels(shift - 0.5, places) + scale * scale * half

    def _distance_boxes(self, index: Value) -> Value:
        g, distances = index.builder, self._gather(self._boxes, index)
        if (bins := self._width(self._boxes[0]) // 4) > 1:
            shares = g.op("Softmax", g.reshape(distances, [0, 0, 4, bins]), axis=3)
            distances = g.reduce("Sum", shares * np.arange(bins), 3)
        return self._in_pixels(distances * [-1, -1, 1, 1] + 0.5, self._places(index))

    def _in_pixels(self, corners: Value, places: _Places) -> Value:
        """From corners `[B,K,4]` that are measured in strides from their own cell."""
        g = corners.builder
        strides = g.op("Gather", g.constant(self.decode.strides, np.float32), places.level)
        return (corners + _columns(places.position, [_COLUMN, _ROW] * 2).astype(np.float32)) * strides

    def _gather(self, levels: Sequence[Value], index: Value) -> Value:
        """`[B,K,P]`, in FP32. Joining the levels first would copy them, so each is asked for every box.

        Each is indexed just as its convolution left it. TensorRT would lift even a reshape out of a loop, as a copy.
        """
        g, places, width = index.builder, self._places(index), self._width(levels[0])
        channels = np.outer(np.arange(width), [1, 0, 0])
        rows, *later = (
            _entries(g, level, g.unsqueeze(position, 2) * [width, 1, 1] + channels)
            for level, position in zip(levels, places.on_each_level, strict=True)
        )
        for number, found in enumerate(later, 1):
            rows = g.where(places.level < number, rows, found)
        return rows.astype(np.float32)

    def _find_places(self, index: Value) -> _Places:
        g, count = index.builder, self.decode.anchors_per_cell
        index = g.unsqueeze(index, 2)
        starts = list(accumulate((cells * count for cells in self._cells[:-1]), initial=g.ints([0])))
        positions = []
        for level, cells, start in zip(self._classes, self._cells, starts, strict=True):
            height, width = g.size(level, 2), g.size(level, 3)
            digits = g.op("Abs", index - start) / g.dims([cells, width, 1])
            positions.append(g.op("Mod", digits, g.dims([count, height, width]), fmod=1))
        number, position = g.ints(0), positions[0]
        for later, start in enumerate(starts[1:], 1):
            is_before = index < start
            number, position = g.where(is_before, number, later), g.where(is_before, position, positions[later])
        return _Places(number, position, positions)

    def _width(self, level: Value) -> int:
        return int(level.tensor.shape[1]) // self.decode.anchors_per_cell


@dataclass(frozen=True)
class _Places:
    """Where the boxes of an index `[B,K]` lie."""

    level: Value  # [B,K,1]
    #: `[B,K,3]`: anchor, row and column.
    position: Value
    #: The same for each level. A box that lies on another gets some harmless position.
    on_each_level: list[Value]


def _entries(g: Builder, level: Value, places: Value) -> Value:
    """`level[b][places[b, k, p]]`, from `[B,K,P,3]`."""
    if g.model.opset >= 12:
        return g.op("GatherND", level, places, batch_dims=1)
    images = g.expand(g.unsqueeze(g.arange(g.size(level, 0)), 1, 2, 3), g.shape(places[..., :1]))
    return g.op("GatherND", level, g.concat([images, places], 3))


def _columns(table: Value, columns: Sequence[int]) -> Value:
    return table.builder.op("Gather", table, table.builder.ints(columns), axis=2)


def _sigmoid(logits: Value) -> Value:
    return logits.builder.op("Sigmoid", logits.astype(np.float32))
