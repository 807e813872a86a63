"""How much of an output depends on the input. GPT-2's logits share an offset that is 25 times the rest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trt_pipeline.shapes import Array
from trt_pipeline.tasks.columns import WIDE, distinct_rows

_FEWEST_ROWS = 8
_MOST_VALUES = 1 << 22


def variation(batches: Sequence[Array]) -> float | None:
    """The relative error of always giving the mean answer, or `None` if the batches are too few to tell."""
    if not all(batch.size for batch in batches):
        return None
    if len({batch.shape[-1:] for batch in batches}) > 1 or batches[0].ndim < 2:
        batches = [batch.reshape(-1, 1) for batch in batches]
    width = batches[0].shape[-1]
    table = distinct_rows(batches, -1, max(_MOST_VALUES // width, 4 * _FEWEST_ROWS))
    if len(table) < _FEWEST_ROWS:
        return None
    varying = table - table.mean(axis=0)
    if width > WIDE and batches[0].ndim <= 3:  # perhaps logits, to which a softmax lets any constant be added
        varying -= varying.mean(axis=1, keepdims=True)
    return float(np.linalg.norm(varying) / np.linalg.norm(table))
