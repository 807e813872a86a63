"""The passes that turn a head into detections. The signature's reader says what the head holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.records.head import Head
from trt_pipeline.shapes import Tensors
from trt_pipeline.signature.heads.clues import Clues, read_clues
from trt_pipeline.signature.heads.reading import describe, find_heads
from trt_pipeline.starter.draft import Draft, Options, Suggestion
from trt_pipeline.surgery.detection.head_options import nms_options, split_options, top_options
from trt_pipeline.surgery.detection.own_nms.nodes import has_own_nms
from trt_pipeline.surgery.passes.replace_nms import NoBoxes, ReplaceNmsDetails
from trt_pipeline.surgery.recipe_text import flow

_LIMITS = {"score_threshold": 0.25, "max_detections": 100}
_NMS = {"method": "auto", "score_threshold": 0.25, "iou_threshold": 0.45, "max_detections": 100}
_PURPOSES = {
    "yolo_split": "This splits it.",
    "nms": "This puts NMS in the engine, which then gives detections.",
    "top_detections": "It needs no NMS, and this gives the same outputs as nms.",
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
            draft.rule_out("replace_nms", error)
        return
    details = ReplaceNmsDetails.model_validate(tried[1].records[0].details)
    why += f" This gives the model's own detections as padded outputs, with {details.reading.describe()}."
    draft.accept(tried, why, {"max_detections": details.max_detections})


def decode_head(draft: Draft, feeds: Tensors, *, real: bool) -> None:
    clues = read_clues(draft.model, draft.signature)
    heads, levels = find_heads(draft.model, clues, feeds, real=real)
    if not heads:
        _describe_levels(draft, levels)
        return
    steps, why = _steps(heads[0], clues), f"{describe(heads[0])}."
    if question := _open_question(heads, clues):
        for position, (name, options) in enumerate(steps.items()):
            draft.leave_out(name, "" if position else f"Perhaps {why} {question}", options)
        return
    before = draft.copy()
    for position, (name, options) in enumerate(steps.items()):
        if not draft.attempt(name, _PURPOSES[name] if position else f"{why} {_PURPOSES[name]}", options, expected=True):
            draft.undo_since(before)
            return


def _describe_levels(draft: Draft, levels: Mapping[str, int]) -> None:
    """SCRFD and NanoDet leave an output for each stride, and only their own code knows how to decode those."""
    by_stride = {stride: [name for name in levels if levels[name] == stride] for stride in sorted(set(levels.values()))}
    if by_stride:
        found = "; ".join(f"{quoted(names)} at stride {stride}" for stride, names in by_stride.items())
        why = (
            f"These outputs are the levels of a pyramid: {found}. If they are a detector's, they are not decoded, and "
            "the graph has neither the anchors nor the rule that makes boxes of them. They stay plain tensors. "
            "For detections, export the model with its decoding, so that it gives boxes and scores for all levels."
        )
        draft.suggestions.append(Suggestion("nms", None, why, active=False))


def _steps(head: Head, clues: Clues) -> dict[str, Options]:
    size: Options = {}
    if head.normalised and clues.image:
        size = {"image_size": list(clues.image.size) if clues.image.size else "input"}
    if not head.needs_nms:
        return {"top_detections": top_options(head) | size | _LIMITS}
    if direct := nms_options(head):
        return {"nms": direct | _NMS}
    return {"yolo_split": split_options(head) | size, "nms": _NMS}


def _open_question(heads: Sequence[Head], clues: Clues) -> str:
    """What the user has to settle, if the evidence leaves several readings or an unexplained part."""
    if heads[0].extras == "unknown":
        return "These passes would drop those channels. Set extras."
    if not heads[1:]:
        return ""
    first, second = ({k: v for step in _steps(head, clues).values() for k, v in step.items()} for head in heads[:2])
    others = ", ".join(f"{key}: {flow(value)}" for key, value in second.items() if first.get(key) != value)
    return f"Nothing settles that. If it is so, use this. The other reading is {others or describe(heads[1])}."
