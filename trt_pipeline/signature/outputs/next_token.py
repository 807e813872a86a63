"""Recognising a decoder's scores for its next token."""

from __future__ import annotations

from trt_pipeline.inputs.state.decoder import Decoder
from trt_pipeline.signature.outputs.evidence import Evidence, Reading, Recogniser, Support
from trt_pipeline.tasks.columns import distinct_rows
from trt_pipeline.tasks.label_map import LabelMapSettings
from trt_pipeline.tasks.next_token import NextToken
from trt_pipeline.tasks.top_class import typical_lead


def read(evidence: Evidence) -> Reading | None:
    signature, shape = evidence.observed.signature, evidence.shape
    if not (Decoder.of(signature) and evidence.name == signature.answers[0] and evidence.is_float):
        return None
    if not evidence.has_values or len(shape) not in (2, 3):
        return None
    lead = typical_lead(distinct_rows(evidence.batches, -1, limit=64))
    settings = LabelMapSettings(class_axis=len(shape) - 1, lead=lead).model_dump()
    support = (
        Support.STRUCTURE if evidence.ending.is_linear(shape[-1]) or "logit" in evidence.name else Support.POSSIBLE
    )
    return Reading(support, "the model takes tokens and a cache, and these are its scores", settings)


RECOGNISER = Recogniser(NextToken.kind, read, refines=("classes", "embedding", "label_map", "tokens"))
