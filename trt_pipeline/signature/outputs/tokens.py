"""Recognising scores for the tags of each token."""

from __future__ import annotations

from trt_pipeline.signature.outputs.evidence import Evidence, Reading, Recogniser, Support
from trt_pipeline.tasks.columns import distinct_rows
from trt_pipeline.tasks.label_map import LabelMapSettings
from trt_pipeline.tasks.tokens import Tokens
from trt_pipeline.tasks.top_class import typical_lead


def read(evidence: Evidence) -> Reading | None:
    shape, observed = evidence.shape, evidence.observed
    if not (evidence.is_float and evidence.has_values and evidence.meaning.token_axes == (1,)):
        return None
    if len(shape) != 3 or shape[2] < 2 or any(batch.shape[2] != shape[2] for batch in evidence.batches):
        return None
    lead = typical_lead(distinct_rows(evidence.batches, 2))
    settings = LabelMapSettings(class_axis=2, lead=lead, classes=shape[2]).model_dump()
    if observed.classes == shape[2]:
        return Reading(Support.METADATA, f"each token has a score for each of the {shape[2]} class names", settings)
    if observed.labelled and len(observed.signature.outputs) == 1 and evidence.ending.is_linear(shape[2]):
        return Reading(Support.CLUES, "it is the only output, and the recipe scores it on labels", settings)
    return Reading(Support.POSSIBLE, settings=settings)


RECOGNISER = Recogniser(Tokens.kind, read, refines=("label_map",))
