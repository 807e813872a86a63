"""Decoding a detector's head as nodes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import producer, static_size
from trt_pipeline.ops.nms.candidates import to_corners
from trt_pipeline.records.head import BoxFormat, Head, ImageInput, Part


@dataclass(frozen=True)
class HeadNodes:
    """Each result is FP32 and has a row for each box."""

    g: Builder
    head: Head
    #: Needed for normalised or undecoded boxes.
    image: ImageInput | None

    @property
    def rows(self) -> list[int | str | None]:
        """The batch and the number of boxes."""
        part = self.head.parts[0]
        shape = self.g.model.tensor(part.tensor).shape
        return [shape[0], shape[3 - (part.channel_axis or 2)]] if shape else [None, None]

    def boxes(self) -> Value:
        """Corners."""
        g, head, boxes = self.g, self.head, self._by_row(*self._channels(slice(0, 4)))
        if head.y_first:
            boxes = g.op("Gather", boxes, g.ints([1, 0, 3, 2]), axis=2)
        if head.strides:
            offsets, sizes = g.split(boxes, [2, 2], axis=-1)
            cells, strides = self._grid()
            boxes = g.concat([offsets + cells, g.op("Exp", sizes)], axis=-1) * strides
        corners = as_corners(g, boxes, head.box_format)
        return corners * self._extent(4) if head.normalised else corners

    def scores(self) -> Value:
        head = self.head
        scores, axis = self._channels(head.score_channels)
        if head.activation == "softmax":
            return self.g.op("Softmax", self._by_row(scores, axis), axis=2)[..., :-1]
        if not head.objectness:
            return self._by_row(self._activated(scores), axis)
        objectness, own_axis = self._channels(slice(4, 5))
        if own_axis != axis:
            scores, objectness, axis = self._by_row(scores, axis), self._by_row(objectness, own_axis), 2
        return self._by_row(self._activated(scores) * self._activated(objectness), axis)

    def labels(self) -> Value:
        return self.g.squeeze(self._by_row(*self._channels(slice(5, 6))), 2)

    def extras(self) -> Value:
        """`[B,N,channels]`, with keypoints in the units of the boxes."""
        g, head, last = self.g, self.head, self.head.parts[-1]
        values, axis = self._joined_last(last) or self._read(last), last.channel_axis or 2
        if static_size(values.tensor, axis) != head.extra_channels and last.width != head.extra_channels:
            values = values[..., -head.extra_channels :] if axis == 2 else values[:, -head.extra_channels :]
        values = self._by_row(values.astype(np.float32), axis)
        if head.keypoint_shape and head.normalised:
            points, size = head.keypoint_shape
            scale = g.concat([self._extent(2), g.constant([1], np.float32)], 0)[:size]
            return values * g.op("Tile", scale, g.ints([points]))
        return values

    def _joined_last(self, part: Part) -> Value | None:
        """The extras before they were joined to the rest, so that reading them does not need the whole head."""
        node = producer(self.g.model.tensor(part.tensor))
        if node is None or node.op != "Concat" or node.attrs["axis"] % 3 != part.channel_axis:
            return None
        piece = node.inputs[-1]
        shape = Facts(self.g.model)[piece].shape
        if not shape or shape[part.channel_axis or 2] != self.head.extra_channels:
            return None
        piece.shape = piece.shape or [size if isinstance(size, int) else None for size in shape]
        return self.g.wrap(piece)

    def _channels(self, cut: slice) -> tuple[Value, int]:
        """From the part that has them, with its channel axis."""
        start, stop = cut.start, cut.stop
        for part in self.head.parts:
            if part.width is None or start < part.width:
                break
            start, stop = start - part.width, stop - part.width if stop and stop > 0 else stop
        values, axis = self._read(part).astype(np.float32), part.channel_axis or 2
        if start == 0 and stop in (None, part.width):
            return values, axis
        return values[..., start:stop] if axis == 2 else values[:, start:stop], axis

    def _read(self, part: Part) -> Value:
        values = self.g.wrap(self.g.model.tensor(part.tensor))
        return values if part.channel_axis else self.g.unsqueeze(values, 2)

    def _by_row(self, values: Value, axis: int) -> Value:
        return values if axis == 2 else self.g.transpose(values, [0, 2, 1])

    def _activated(self, values: Value) -> Value:
        return self.g.op("Sigmoid", values) if self.head.activation == "sigmoid" else values

    def _sides(self) -> list[Value]:
        """The image's width and height."""
        assert self.image
        g, axis = self.g, self.image.height_axis
        if self.image.size:
            return [g.ints([side]) for side in self.image.size[::-1]]
        return [g.size(g.wrap(g.model.tensor(self.image.name)), each) for each in (axis + 1, axis)]

    def _extent(self, count: int) -> Value:
        """The width and the height in turn."""
        if self.image and self.image.size:
            return self.g.constant(self.image.size[::-1] * (count // 2), np.float32)
        return self.g.concat(self._sides() * (count // 2), 0).astype(np.float32)

    def _grid(self) -> list[Value]:
        """The column and row of each cell, `[N,2]`, and its stride, `[N,1]`."""
        g, sides, levels = self.g, self._sides(), []
        for stride in self.head.strides:
            width, height = ((side + (stride - 1)) / stride for side in sides)
            planes = g.arange(width), g.unsqueeze(g.arange(height), 1), g.ints(stride)
            levels.append(g.concat([g.reshape(g.expand(plane, [height, width]), [-1, 1]) for plane in planes], 1))
        return g.split(g.concat(levels, 0).astype(np.float32), [2, 1], axis=1)


def as_corners(g: Builder, boxes: Value, box_format: BoxFormat) -> Value:
    if box_format == "corner_size":
        corner, size = g.split(boxes, [2, 2], axis=-1)
        return g.concat([corner, corner + size], axis=-1)
    return to_corners(g, boxes) if box_format == "centre" else boxes
