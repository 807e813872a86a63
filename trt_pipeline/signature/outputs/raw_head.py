"""Recognising a YOLO head that no pass has decoded."""

from __future__ import annotations

from trt_pipeline.records.head import Head
from trt_pipeline.signature.heads.reading import describe, read_head
from trt_pipeline.signature.outputs.evidence import Evidence, Reading, Recogniser, Support
from trt_pipeline.tasks.detection.raw_head import RawHead, RawHeadSettings


def read(evidence: Evidence) -> Reading | None:
    if not evidence.has_values or len(evidence.shape) != 3:
        return None
    observed = evidence.observed
    # The other outputs may show this one to be a part of a head, such as the scores beside boxes.
    outputs = {name: observed.examples[0][name] for name in observed.signature.outputs}
    heads = read_head(outputs, observed.clues, observed.image_size)
    if not (heads := [head for head in heads if head.tensors == [evidence.name] and _is_decoded(head)]):
        return None
    head = heads[0]
    settings = RawHeadSettings(
        channel_axis=head.parts[0].channel_axis or 2,
        classes=head.class_count or 0,
        **head.model_dump(include={"objectness", "box_format", "extras", "normalised"}),
    )
    support = Support.POSSIBLE if not observed.image_size else Support.SUGGESTED if heads[1:] else Support.VALUES
    return Reading(support, describe(head), settings.model_dump())


def _is_decoded(head: Head) -> bool:
    """Whether it lacks nothing but an NMS."""
    is_plain = head.activation == "none" and head.box_format != "corner_size" and not head.y_first
    return head.needs_nms and is_plain and not head.strides


RECOGNISER = Recogniser(RawHead.kind, read, refines=("label_map",))
