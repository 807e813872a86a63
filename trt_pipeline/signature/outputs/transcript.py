"""Recognising CTC scores, and finding what each of their classes spells."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trt_pipeline.inputs.metadata import Vocabulary, paddle_vocabulary, vocabulary
from trt_pipeline.signature.outputs.evidence import Evidence, Reading, Recogniser, Support
from trt_pipeline.tasks.columns import distinct_rows
from trt_pipeline.tasks.top_class import typical_lead
from trt_pipeline.tasks.transcript import Transcript, TranscriptSettings

_BLANKS = ("<blank>", "<blk>", "[blank]", "<pad>", "[pad]", "blank")


def read(evidence: Evidence) -> Reading | None:
    if not (evidence.is_float and evidence.has_values) or len(evidence.shape) != 3 or evidence.meaning.token_axes:
        return None
    observed, classes = evidence.observed, evidence.shape[2]
    if any(batch.shape[2] != classes for batch in evidence.batches):
        return None
    rows = distinct_rows(evidence.batches, 2)
    found = vocabulary(observed.model.metadata, classes) if observed.model else None
    support, because = Support.METADATA, "each frame has a score for each entry of the model's vocabulary"
    if found is None:
        found = _listed(observed.class_names, classes, int(np.bincount(rows.argmax(axis=1)).argmax()))
        # Names for all classes but a blank, which most frames then have, are the mark of CTC.
        is_marked = len(observed.class_names) < classes or any(map(_is_blank, observed.class_names))
        support, because = (
            Support.METADATA if is_marked else Support.POSSIBLE,
            "class_names and a blank are its classes",
        )
    if found is None:
        return None
    is_time_first = evidence.meaning.batch_axis == 1 or (evidence.shape[1] == 1 and not evidence.has_samples_first)
    settings = TranscriptSettings(
        vocabulary=found.tokens, blank=found.blank, time_axis=0 if is_time_first else 1, lead=typical_lead(rows)
    )
    return Reading(support, because, settings.model_dump())


def _listed(names: Sequence[str], classes: int, commonest: int) -> Vocabulary | None:
    """From the recipe's `class_names`, which may leave out the blank. It is the first class or the last."""
    blank = next((index for index, name in enumerate(names) if _is_blank(name)), commonest)
    tokens = [
        " " if name in ("|", "<space>") and len(names) == classes else name.replace("\u2581", " ") for name in names
    ]
    if len(names) == classes:
        return Vocabulary(tokens=[*tokens[:blank], "", *tokens[blank + 1 :]], blank=blank)
    if names and len(names) == classes - 1 == commonest:
        return Vocabulary(tokens=[*tokens, ""], blank=commonest)
    return paddle_vocabulary(tokens, classes) if names and commonest == 0 else None


def _is_blank(name: str) -> bool:
    return name.lower() in _BLANKS


RECOGNISER = Recogniser(Transcript.kind, read, refines=("label_map", "raw_head"))
