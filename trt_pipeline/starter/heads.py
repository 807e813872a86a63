"""The passes that turn a head into detections. `tasks` recognises it, from what it gives for the samples."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from trt_pipeline.errors import InputError
from trt_pipeline.graph.class_names import class_names, literal
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import Tensors
from trt_pipeline.starter.draft import Draft
from trt_pipeline.starter.ranges import image_size, is_image
from trt_pipeline.surgery.detection.own_nms.sites import has_own_nms
from trt_pipeline.surgery.passes.replace_nms import NoBoxes, ReplaceNmsDetails
from trt_pipeline.tasks.detection import query_head, yolo_head

_LIMITS = {"score_threshold": 0.25, "max_detections": 100}
_NMS = {"method": "auto", "score_threshold": 0.25, "iou_threshold": 0.45, "max_detections": 100}
_EVIDENCE = {
    "metadata": "as its number of class names shows",
    "scores": "as its scores show",
    "grid": "as its three anchors for each cell show",
    "nothing": "as is usual for its shape",
}


def replace_own_nms(draft: Draft) -> None:
    if not has_own_nms(draft.model):
        return
    why = "TensorRT-RTX cannot build NonMaxSuppression."
    try:
        tried = draft.try_pass("replace_nms", {})
    except InputError as error:
        if isinstance(error, NoBoxes) and error.instead:
            why += " The model gives no boxes, so this reads them from before it, and gives padded outputs."
            draft.attempt("nms", why, error.instead, expected=True)
        else:
            draft.leave_out("replace_nms", error, {})
        return
    details = ReplaceNmsDetails.model_validate(tried[1].records[0].details)
    why += f" This gives the model's own detections as padded outputs, with {details.reading.describe()}."
    draft.accept(tried, why, {"max_detections": details.max_detections})


def decode_head(draft: Draft, feeds: Tensors, *, real: bool) -> None:
    """A model that takes no image shows a head only on `real` samples."""
    graph = draft.model.graph
    image = next(filter(is_image, specs(graph.inputs)), None)
    if not (image or real) or not any(len(spec.shape) == 3 for spec in specs(graph.outputs)):
        return
    outputs, size = Session(draft.model).run(feeds), image_size(feeds[image.name].shape) if image else None
    if head := query_head.recognise(outputs, len(class_names(draft.model.metadata) or ())):
        _decode_queries(draft, head, "input" if image and -1 in image.shape[1:] else list(size) if size else None)
        return
    hints = _hints(draft.model, outputs, size)
    for name, values in outputs.items():
        if (found := yolo_head.recognise(values, hints)) and (image or found.decided_by != "nothing"):
            _decode_yolo(draft, name, found)
            return


def _hints(model: Model, outputs: Tensors, size: tuple[int, int] | None) -> yolo_head.Hints:
    maps = [each.shape[1] for each in outputs.values() if each.ndim == 4]
    keypoint_shape = None
    match literal(model.metadata.get("kpt_shape", "")):
        case [int(points), int(values)]:
            keypoint_shape = (points, values)
    return yolo_head.Hints(
        image_size=size,
        classes=len(class_names(model.metadata) or ()) or None,
        keypoint_shape=keypoint_shape,
        rotated=model.metadata.get("task") == "obb",
        prototypes=maps[0] if len(maps) == 1 else None,
    )


def _decode_yolo(draft: Draft, name: str, head: yolo_head.YoloHead) -> None:
    options: dict[str, Any] = {"layout": "v5" if head.objectness else "v8", "tensor": name}
    if head.channel_axis != 1 + head.objectness:
        options["transposed"] = True
    options["box_format"] = head.box_format
    if head.extras != "none" or head.decided_by != "metadata":
        options["classes"] = head.classes
    if head.extras != "none":
        options["extras"] = "none" if head.extras == "unknown" else head.extras
    if head.keypoint_shape:
        options["keypoint_shape"] = list(head.keypoint_shape)

    found = f'"{name}" is a YOLO head with {head.classes} class{"es" * (head.classes > 1)}'
    if head.decided_by == "nothing" and head.channel_axis == 2:
        doubt = (
            f'"{name}" is a YOLO head, but nothing shows whether its fifth channel is an objectness. If it is, use '
            "these two passes. If not, set layout: v8, transposed: true, and one class more."
        )
    elif head.extras == "unknown":
        doubt = f"{found} and then channels of an unknown kind, which these two passes would drop. Set extras."
    else:
        boxes = "corners" if head.box_format == "corners" else "centres and sizes"
        why = f"{found} and {'an' if head.objectness else 'no'} objectness, {_EVIDENCE[head.decided_by]}. "
        why += f"Its boxes are {boxes}{f', with {head.extras}' * (head.extras != 'none')}. This splits it."
        if draft.attempt("yolo_split", why, options, expected=True):
            draft.attempt("nms", "Puts NMS in the engine, which then gives detections.", _NMS, expected=True)
        return
    draft.leave_out("yolo_split", doubt, options)
    draft.leave_out("nms", "", _NMS)


def _decode_queries(draft: Draft, head: query_head.QueryHead, size: list[int] | str | None) -> None:
    if draft.model.metadata.get("task") == "obb":  # a rotated box has no corners until it is turned
        head = replace(head, box_format="centre")
    options: dict[str, Any] = {"boxes": head.boxes}
    if head.scores != head.boxes:
        options |= {"scores": head.scores} | ({"classes": head.classes} if head.classes else {})
    else:
        options["labelled"] = head.labelled
    if head.activation != "none":
        options["activation"] = "softmax" if head.activation == "unknown" else head.activation
    options["box_format"] = head.box_format
    options |= ({"image_size": size} if head.normalised and size else {}) | _LIMITS

    if head.activation == "unknown":
        doubt = (
            f'"{head.scores}" holds logits, but nothing shows whether they are for softmax or sigmoid. Set activation.'
        )
        draft.leave_out("top_detections", doubt, options)
        return
    scores = {"softmax": 'logits whose last class is "no object"', "sigmoid": "a logit for each class"}.get(
        head.activation, "a score and a label" if head.labelled else "a score for each class"
    )
    boxes = f"{'normalised ' * head.normalised}{'corners' if head.box_format == 'corners' else 'centres and sizes'}"
    why = f"The head needs no NMS: its values show {boxes}, with {scores}. This gives the same outputs as nms."
    draft.attempt("top_detections", why, options, expected=True)
