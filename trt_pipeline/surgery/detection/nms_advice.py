"""The step that would take the place of a `NonMaxSuppression` node.

That is `replace_nms`, unless the model gives out no boxes. Then `nms` can read them from before the node.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import constant_value, producer, static_size
from trt_pipeline.records.engine import MAX_TOP_K
from trt_pipeline.surgery.recipe_text import recipe_lines, shortest

_DEFAULT_ROWS = 100
_PASSING = ("Identity", "Cast")
_REARRANGING = (*_PASSING, "Transpose", "Unsqueeze", "Squeeze", "Reshape")


def replacement_advice(node: gs.Node) -> str:
    if not _gathers_boxes(node) and (options := replacement_options(node)):
        return f"Cut it off, with all that follows, and give the graph ours:{recipe_lines('nms', options)}"
    return f"Give it fixed shapes, and the model's detections as padded outputs:{recipe_lines('replace_nms')}"


def replacement_options(node: gs.Node) -> dict[str, Any] | None:
    """The options of `nms` that keep the node's meaning, if its boxes and scores can be traced."""
    boxes, scores = node.inputs[:2]
    options: dict[str, Any] = {"scores_layout": "bcn", "multi_label": True}
    classes = static_size(scores, 1)
    if classes in (1, None) and (best := _best_class(scores)):
        # One score for each box. Classes are kept apart, if at all, by moving their boxes far from each other.
        scores, layout = best
        unshifted = _without_class_offsets(boxes)
        options = {"scores_layout": layout} | ({"class_agnostic": True} if unshifted is None else {})
        boxes, classes = boxes if unshifted is None else unshifted, 1
    elif _without_class_offsets(boxes) is not None:
        return None
    if _follows(boxes, ("NonZero", "Compress", "NonMaxSuppression")):
        return None
    if node.attrs.get("center_point_box", 0):
        options["box_format"] = "centre"
    return {"boxes": boxes.name, "scores": scores.name, "activation": "none"} | options | _limits(node, classes)


def _gathers_boxes(node: gs.Node) -> bool:
    """Whether anything after the node may have four floats for each of its picks."""
    seen, waiting = set(), list(node.outputs)
    while waiting:
        if (tensor := waiting.pop()).name not in seen:
            seen.add(tensor.name)
            is_float = tensor.dtype is None or np.dtype(tensor.dtype).kind == "f"
            if is_float and (tensor.shape is None or (len(tensor.shape) > 1 and (static_size(tensor, -1) or 4) >= 4)):
                return True
            waiting += [result for reader in tensor.outputs for result in reader.outputs]
    return False


def _limits(node: gs.Node, classes: int | None) -> dict[str, Any]:
    given = [constant_value(tensor) if tensor.name else None for tensor in node.inputs[2:]]
    per_class, iou, score = (None if value is None else value.item() for value in [*given, None, None, None][:3])
    limits: dict[str, Any] = {}
    if score is not None or len(node.inputs) < 5 or not node.inputs[4].name:
        limits["score_threshold"] = shortest(max(0.0 if score is None else score, float(np.finfo("f").min)))
    if iou is not None:
        limits["iou_threshold"] = shortest(iou)
    if per_class is None or not 0 < per_class <= MAX_TOP_K:
        return limits | {"max_detections": _DEFAULT_ROWS}
    if classes == 1:
        return limits | {"max_detections": per_class}
    rows = max(per_class, min(per_class * (classes or _DEFAULT_ROWS), _DEFAULT_ROWS))
    return limits | {"max_detections": rows} | ({"max_per_class": per_class} if per_class < rows else {})


def _best_class(scores: gs.Tensor) -> tuple[gs.Tensor, str] | None:
    """The class scores and their layout, if `scores` is their maximum."""
    node = _source(scores, _REARRANGING)
    if node is None or node.op != "ReduceMax" or len(node.inputs[0].shape or ()) != 3:
        return None
    axes = constant_value(node.inputs[1]) if len(node.inputs) > 1 else node.attrs.get("axes")
    layout = {1: "bcn", 2: "bnc"}.get(int(axes[0]) % 3) if axes is not None and len(axes) == 1 else None
    return (node.inputs[0], layout) if layout else None


def _without_class_offsets(boxes: gs.Tensor) -> gs.Tensor | None:
    node = _source(boxes, _PASSING)
    if node is None or node.op != "Add":
        return None
    for plain, offset in (node.inputs, node.inputs[::-1]):
        origin = _source(offset, (*_REARRANGING, "Mul"))
        if origin is not None and origin.op == "ArgMax":
            return plain
    return None


def _source(tensor: gs.Tensor, through: tuple[str, ...]) -> gs.Node | None:
    """The first producer that is not one of `through`, following the operands that are not constants."""
    node = producer(tensor)
    while node is not None and node.op in through:
        node = next(filter(None, map(producer, node.inputs)), None)
    return node


def _follows(tensor: gs.Tensor, ops: tuple[str, ...]) -> bool:
    seen, waiting = set(), [tensor]
    while waiting:
        node = producer(waiting.pop())
        if node is not None and node.name not in seen:
            if node.op in ops:
                return True
            seen.add(node.name)
            waiting += node.inputs
    return False
