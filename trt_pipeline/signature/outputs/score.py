"""Recognising one number for each text or pair of texts."""

from __future__ import annotations

import numpy as np

from trt_pipeline.inputs.text.settings import ids_input
from trt_pipeline.signature.outputs.evidence import Evidence, Reading, Recogniser, Support
from trt_pipeline.tasks.score import Score, ScoreSettings

#: Fewer scores than this may lie close together by chance, so their size stands in for their spread.
_FEWEST = 8


def read(evidence: Evidence) -> Reading | None:
    if not (evidence.is_float and evidence.has_samples_first) or evidence.shape[1:] not in ((), (1,)):
        return None
    scores = np.unique(np.nan_to_num(np.concatenate([[], *(batch.ravel() for batch in evidence.batches)])))
    spread = scores.std() if len(scores) >= _FEWEST else np.abs(scores).max(initial=0)
    settings = ScoreSettings(spread=float(f"{spread:.3g}")).model_dump()
    signature = evidence.observed.signature
    if ids_input(signature) and len(signature.outputs) == 1:
        return Reading(Support.CLUES, "the model reads text, and gives only one number for each sample", settings)
    return Reading(Support.POSSIBLE, settings=settings)


RECOGNISER = Recogniser(Score.kind, read)
