"""The ways in which a model's outputs could be a head, by their shapes alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from trt_pipeline.records.head import Head, Part
from trt_pipeline.shapes import Shape, TensorSpec
from trt_pipeline.signature.heads.seen import MOST_QUERIES
from trt_pipeline.tasks.detection.head import grid_shape

_STRIDES = (4, 8, 16, 32, 64, 128)
#: No model has more classes than this and also more classes than boxes.
_MOST_CHANNELS = 2048
_SHAPES = "the shapes"


def layouts(outputs: Sequence[TensorSpec]) -> Iterator[Head]:
    """One table, or boxes beside the outputs that have as many rows. The shapes are those of a batch."""
    for first in (spec for spec in outputs if len(spec.shape) == 3 and "float" in spec.dtype):
        for part, rows in _views(first):
            if 5 < (part.width or 0) <= max(rows, _MOST_CHANNELS):
                yield Head(parts=(part,))
            elif part.width in (4, 5):
                others = [spec for spec in outputs if spec is not first and spec.shape[:1] == first.shape[:1]]
                beside = [each for spec in others for each, count in _views(spec) if count == rows]
                # Whatever is left over may be an objectness or labels. Only queries come with hidden states.
                needed = {each.tensor for each in beside if each.width == 1 or rows > MOST_QUERIES}
                heads = [*_beside(part, beside), *([Head(parts=(part,))] if part.width == 5 else [])]
                yield from (head for head in heads if needed <= set(head.tensors))


def _beside(boxes: Part, others: Sequence[Part]) -> Iterator[Head]:
    """An objectness, scores and extras, or a score and a label, each in a tensor of its own."""
    singles = [part for part in others if part.width == 1]
    for first, scores, last in product([None, *singles], others, [None, *others]):
        parts = tuple(part for part in (boxes, first, scores, last) if part)
        if len({part.tensor for part in parts}) < len(parts):
            continue
        before = (boxes.width or 4) - 4 + (1 if first else 0)
        head = Head(parts=parts, extra_channels=(last and last.width) or 0)
        if before <= 1:
            yield head.settled(_SHAPES, objectness=True) if before else head
        if before == 1 and scores.width == 1:
            yield head.model_copy(update={"labelled": True})


def side_by_side(tensors: Sequence[TensorSpec], axes: Sequence[int | None] = ()) -> tuple[Part, ...] | None:
    """Boxes and then other tensors, each turned so that they have the same rows. `axes` has any known channel axes."""
    fits = []
    for views in product(*map(_views, tensors)):
        parts, rows = tuple(part for part, _ in views), {count for _, count in views}
        stated = all(axis in (None, part.channel_axis) for axis, part in zip(axes, parts, strict=False))
        if stated and len(rows - {-1}) <= 1 and parts[0].width in (4, 5, None):
            boxes = parts[0].model_copy(update={"width": parts[0].width or 4})
            fits.append(((parts[0].width is None, len(rows)), (boxes, *parts[1:])))
    return min(fits, key=lambda fit: fit[0])[1] if fits else None


def _views(spec: TensorSpec) -> list[tuple[Part, int]]:
    """Each way to read a tensor as rows, with their number. A tensor of unknown rank is taken to have three axes."""
    shape = spec.shape or (-1, -1, -1)
    if len(shape) == 2:
        return [(Part(tensor=spec.name, channel_axis=None, width=1), shape[1])]
    return [
        (Part(tensor=spec.name, channel_axis=axis, width=shape[axis] if shape[axis] > 0 else None), shape[3 - axis])
        for axis in ((2, 1) if len(shape) == 3 else ())
    ]


def outputs_by_stride(outputs: Sequence[TensorSpec], size: tuple[int, int] | None) -> dict[str, int]:
    """The stride of each output that is one level of a pyramid, because another is alike at another stride."""
    alike: dict[tuple[int, Shape], dict[str, int]] = {}
    for spec, stride in product(outputs, _STRIDES if size else ()):
        assert size
        for form in _without_grid(spec.shape, grid_shape(size, stride)):
            alike.setdefault(form, {})[spec.name] = stride
    levels = [group for group in alike.values() if len(set(group.values())) > 1]
    return {name: stride for group in levels for name, stride in group.items()}


def _without_grid(shape: Shape, grid: tuple[int, int]) -> Iterator[tuple[int, Shape]]:
    """The anchors in each cell and the other axes, for each place where `shape` has the grid."""
    for axis, sides in enumerate(pairwise(shape)):
        if sides == grid:
            yield 1, (*shape[:axis], *shape[axis + 2 :])
    for axis, anchors in product(range(len(shape)), (1, 2, 3, 6, 9)):
        # An axis of one score, or of a box's four or five numbers, is no level of that many cells.
        if shape[axis] == anchors * math.prod(grid) > 5 and len(shape) in (2, 3):
            yield anchors, (*shape[:axis], *shape[axis + 1 :])
