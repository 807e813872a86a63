"""An input that says how much of each row of another is real, and not padding."""

from __future__ import annotations

import numpy as np

from trt_pipeline.inputs.kind import DerivedKind
from trt_pipeline.inputs.source import Batch
from trt_pipeline.records.signature import InputMeaning, Signature
from trt_pipeline.shapes import Array, Shape


def time_axis(lengths: InputMeaning) -> int:
    """The axis of its source that it measures."""
    return int(str(lengths.settings["axis"]))


def refitted(lengths: Array, before: int, after: int) -> Array:
    """The lengths of sequences that were cut or repeated from `before` steps to `after`."""
    return np.where(lengths == before, after, np.minimum(lengths, after)).astype(lengths.dtype)


def _derive(signature: Signature, name: str, batch: Batch, shape: Shape) -> Array:
    meaning = signature.inputs[name]
    assert meaning.source
    counts = [len(sample.tokens) for sample in batch.samples if sample.tokens is not None]
    return np.resize(counts or batch.feeds[meaning.source].shape[time_axis(meaning)], shape)


KIND = DerivedKind("length_of", _derive)
