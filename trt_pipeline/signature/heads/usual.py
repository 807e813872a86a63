"""The reading that a pass starts from where the recipe is silent: the usual one for a head of these shapes.

Shapes settle nothing, so `objections.py` holds each such reading against the samples.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from trt_pipeline.errors import InputError
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.records.head import Head, Part
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.signature.heads.clues import Clues, with_declared_extras
from trt_pipeline.signature.heads.layouts import side_by_side


def yolo_head(tensors: Sequence[TensorSpec], layout: str, transposed: bool | None) -> Head:
    """One table, or its parts in order. `layout` is `v5`, `v8` or `auto`."""
    if len(tensors) == 1:
        table = _table(tensors[0], _channel_axis(tensors[0], layout, transposed))
        return Head(parts=(table,), objectness=table.channel_axis == 2)
    if (parts := side_by_side(tensors)) is None:
        raise InputError(f"{' and '.join(map(str, tensors))} are not boxes and what has a row for each. Check tensor.")
    return Head(parts=parts, objectness=parts[0].width == 5 or (len(parts) > 2 and parts[1].width == 1))


def _channel_axis(spec: TensorSpec, layout: str, transposed: bool | None) -> int:
    """A head has more boxes than channels, and only the number of boxes can be dynamic."""
    shape = spec.shape if len(spec.shape) == 3 else (-1, -1, -1)
    if layout == "auto":
        if shape[1] == shape[2]:
            raise InputError(f"cannot tell whether {spec} is a v5 or a v8 head. Set layout.")
        return min((1, 2), key=lambda axis: math.inf if shape[axis] == -1 else shape[axis])
    axis, other = (2, 1) if layout == "v5" else (1, 2)
    if transposed is None:  # hundreds of classes for a handful of boxes is a transposed head
        transposed = shape[other] > 4 and shape[axis] > max(256, 8 * shape[other])
    return other if transposed else axis


def _table(spec: TensorSpec, axis: int) -> Part:
    is_fixed = len(spec.shape) == 3 and spec.shape[axis] != -1
    return Part(tensor=spec.name, channel_axis=axis, width=spec.shape[axis] if is_fixed else None)


def boxes_and_scores(model: Model, boxes: str | None, scores: str | None, class_axis: int | None) -> tuple[Part, ...]:
    """The pair that `nms` works on."""
    outputs = specs(model.graph.outputs)
    if boxes and scores:
        pair = specs(map(model.tensor, (boxes, scores)))
    elif {"boxes", "scores"} <= {spec.name for spec in outputs}:
        pair = specs(map(model.tensor, ("boxes", "scores")))
    elif len(pair := _boxes_first(outputs)) != 2:
        raise InputError(
            f"needs a pair of boxes and scores, but the model gives {', '.join(map(str, outputs))}. "
            "Put yolo_split first, or name the tensors with boxes and scores."
        )
    described = " and ".join(map(str, pair))
    if {len(spec.shape) for spec in pair} - {0, 3} or pair[0].shape[2:] not in ((), (4,), (-1,)):
        raise InputError(f"needs boxes [B,N,4] and scores [B,N,C] or [B,C,N], but got {described}.")
    if (parts := side_by_side(pair, [2, class_axis])) is None:
        raise InputError(f"{described} have different numbers of boxes. Check the tensors and scores_layout.")
    return parts


def query_head(model: Model, boxes: str | None, beside: Sequence[str], *, transposed: bool) -> Head:
    """A head that needs no NMS. The recipe may name its `boxes`, and the scores and labels `beside` them."""
    outputs = [spec for spec in _boxes_first(specs(model.graph.outputs)) if len(spec.shape) in (2, 3)]
    first = specs([model.tensor(boxes)]) if boxes else outputs[:1]
    others, parts = [spec for spec in outputs if spec not in first], None
    if first and len(first[0].shape) == 3:
        table = _table(first[0], 1 if transposed else 2)
        if beside or table.width == 4 or (table.width is None and others):
            parts = side_by_side([*first, *(specs(map(model.tensor, beside)) or _scores_among(others))])
        elif boxes or not others or len(others[0].shape) == 2:
            return Head(parts=(table,))
    if parts is None or len(parts) == 1:
        raise InputError(
            "needs [B,Q,4] boxes beside scores [B,Q,C] or scores and classes [B,Q], or one table [B,Q,6] or "
            f"[B,Q,4+C], but the model gives {', '.join(map(str, specs(model.graph.outputs)))}. "
            "Name the tensors with boxes, scores and classes."
        )
    with_score = 1 if parts[0].width == 5 else 2  # how many tensors hold the box and its score
    return Head(parts=parts, labelled=len(parts) == with_score + 1 and parts[-1].width == 1)


def with_usual_columns(head: Head, clues: Clues) -> Head:
    """Of a head that needs no NMS: whether its one table has labels and extras, and the format of its boxes."""
    is_stated = "labelled" in head.because
    if len(head.parts) == 1 and (head.labelled or not is_stated):
        rows = with_declared_extras(head.model_copy(update={"labelled": True}), clues)
        fits = head.width == 6 + rows.extra_channels
        if fits and (is_stated or rows.extra_channels or "activation" not in head.because):
            head = rows
        elif is_stated or (head.width or 0) < 5:
            raise InputError(
                f'cannot read the columns of "{head.tensors[0]}". A labelled table has a box, a score and a class, '
                "and then only masks, keypoints or an angle. Set labelled: false, or keypoint_shape."
            )
    if "box_format" in head.because:
        return head
    return head.model_copy(update={"box_format": "centre" if head.normalised or head.extras == "angles" else "corners"})


def _scores_among(outputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
    """A score for each class, or else a list of scores and one of whole labels."""
    if outputs and len(outputs[0].shape) == 3:
        return outputs[:1]
    return outputs if ["float" in spec.dtype for spec in outputs] == [True, False] else []


def _boxes_first(tensors: Sequence[TensorSpec]) -> list[TensorSpec]:
    """Boxes, scores and labels, as shapes and names suggest. The samples must then bear that out."""

    def rank(spec: TensorSpec) -> tuple[bool, ...]:
        name, is_table = spec.name.lower(), len(spec.shape) == 3
        return not is_table, spec.shape[2:] != (4,), "box" not in name, "logit" not in name, "float" not in spec.dtype

    return sorted(tensors, key=rank)
