"""Recognising a vector whose point is its direction."""

from __future__ import annotations

import re

import numpy as np

from trt_pipeline.signature.outputs.evidence import Evidence, Reading, Recogniser, Support
from trt_pipeline.tasks.embedding import Embedding

#: What exporters call a vector that is not of unit length.
_NAMES = re.compile("embed|pool|feat|hidden", re.IGNORECASE)


def read(evidence: Evidence) -> Reading | None:
    if not evidence.width:
        return None
    rows, ending = evidence.rows, evidence.ending
    if ending.is_exactly("LpNormalization") or ending.op == "LayerNormalization":
        return Reading(Support.STRUCTURE, f"it comes from a {ending.op}")
    # A confident classifier's probabilities have a length of nearly 1 too.
    if np.allclose(np.linalg.norm(rows, axis=1), 1, atol=2e-3) and not np.allclose(rows.sum(axis=1), 1, 1e-2):
        return Reading(Support.VALUES, "each sample's vector has length 1")
    if _NAMES.search(evidence.name):  # an embedding's values are handed over untouched, so this changes no answer
        return Reading(Support.CLUES, "it is a vector for each sample, and is named like an embedding")
    return Reading(Support.POSSIBLE)


RECOGNISER = Recogniser(Embedding.kind, read)
