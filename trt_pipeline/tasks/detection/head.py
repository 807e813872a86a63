"""Decoding a detector's head in numpy. It shares no code with the nodes that the passes build."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, softmax

from trt_pipeline.errors import InputError
from trt_pipeline.oracle.nms import to_corners
from trt_pipeline.records.head import BoxFormat, Head
from trt_pipeline.shapes import Array, Tensors, format_shape


def head_table(head: Head, outputs: Tensors) -> Array:
    """`[B,N,channels]`: the parts side by side."""
    for part in head.parts:
        if (values := outputs[part.tensor]).ndim != (rank := 3 if part.channel_axis else 2):
            raise InputError(
                f'"{part.tensor}" is read as part of a detector\'s head, with {rank} axes, but the model gives it the '
                f"shape {format_shape(values.shape)}. Name another tensor, or correct its declared shape."
            )
    parts = [
        np.moveaxis(outputs[part.tensor], part.channel_axis, 2)
        if part.channel_axis
        else outputs[part.tensor][..., None]
        for part in head.parts
    ]
    return (np.concatenate(parts, axis=2) if parts[1:] else parts[0]).astype(np.float32, copy=False)


def head_boxes(head: Head, table: Array, size: tuple[int, int] | None) -> Array:
    """Corners `[B,N,4]`. Normalised ones stay so without the image's height and width in `size`."""
    boxes = table[..., [1, 0, 3, 2]] if head.y_first else table[..., :4]
    if head.strides and size:
        cells, strides = grid_cells(size, head.strides)
        boxes = np.concatenate([boxes[..., :2] + cells, np.exp(boxes[..., 2:])], axis=-1) * strides
    corners = as_corners(boxes, head.box_format)
    return corners * np.array(size[::-1] * 2, np.float32) if head.normalised and size else corners


def head_scores(head: Head, table: Array) -> Array:
    """`[B,N,C]`, in which C is 1 for a labelled head."""
    scores = table[..., 4 : head.score_channels.stop]
    if head.activation == "softmax":
        return np.asarray(softmax(scores, axis=-1)[..., :-1])
    scores = expit(scores) if head.activation == "sigmoid" else scores
    return scores[..., 1:] * scores[..., :1] if head.objectness else scores


def head_extras(head: Head, table: Array, size: tuple[int, int] | None) -> Array:
    """Each box's mask coefficients, keypoints or angle. Keypoints are in the units of the boxes."""
    extras = table[..., -head.extra_channels :].reshape(*table.shape[:2], *head.extra_shape)
    if head.keypoint_shape and head.normalised and size:
        return extras * np.array([*size[::-1], 1], np.float32)[: head.keypoint_shape[1]]
    return extras


def as_corners(boxes: Array, box_format: BoxFormat) -> Array:
    if box_format == "corner_size":
        return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)
    return to_corners(boxes) if box_format == "centre" else boxes


def grid_shape(size: tuple[int, int], stride: int) -> tuple[int, int]:
    return -(-size[0] // stride), -(-size[1] // stride)


def grid_cells(size: tuple[int, int], strides: Sequence[int]) -> tuple[Array, Array]:
    """The column and row of each cell, `[N,2]`, and its stride, `[N,1]`, level by level."""
    levels = [np.indices(grid_shape(size, stride))[::-1].reshape(2, -1).T for stride in strides]
    steps = np.repeat(np.array(strides, np.float32), list(map(len, levels)))
    return np.concatenate(levels, dtype=np.float32), steps[:, None]
