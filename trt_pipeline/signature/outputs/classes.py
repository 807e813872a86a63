"""Telling a classifier's scores from other vectors: a regression's, an embedding, a waveform.

All may come from a linear layer. What sets a classifier apart is that training made its units compete.
"""

from __future__ import annotations

import re

import numpy as np

from trt_pipeline.inputs.metadata import PROBLEM_KEY
from trt_pipeline.shapes import Array
from trt_pipeline.signature.outputs.evidence import Evidence, Reading, Recogniser, Support
from trt_pipeline.tasks.classes import Classes, ClassSettings
from trt_pipeline.tasks.top_class import MASKED, are_probabilities, typical_lead

_NAMES = re.compile("logit|class|prob", re.IGNORECASE)
#: A softmax is saturated long before its logits differ by this much. Prices and pixels do differ so.
_WIDEST_LOGITS = 100
#: The square of the sum of n unrelated units is about the sum of their squares. Rivals leave under this share.
_CANCELLED = 0.1
#: With fewer features or samples than these, units cancel or a winner stands out by chance.
_FEWEST_FEATURES, _FEWEST_SAMPLES = 16, 4


def read(evidence: Evidence) -> Reading | None:
    if not (width := evidence.width):
        return None
    rows, ending = evidence.rows, evidence.ending
    sums_to_one = bool(len(rows)) and are_probabilities(rows)
    probabilities = sums_to_one or ending.is_exactly("Sigmoid") or (ending.is_exactly("Softmax") and not len(rows))
    problem = evidence.observed.model.metadata.get(PROBLEM_KEY) if evidence.observed.model else None
    settings = ClassSettings(
        probabilities=probabilities,
        multi_label=problem == "multi_label_classification",
        lead=typical_lead(rows) if len(rows) else 0,
        classes=width,
    )
    if problem == "regression":  # its labels name quantities
        return Reading(Support.POSSIBLE, settings=settings.model_dump())
    return Reading(*_support(evidence, sums_to_one), settings.model_dump())


def _support(evidence: Evidence, sums_to_one: bool) -> tuple[Support, str]:
    observed, ending, rows, width = evidence.observed, evidence.ending, evidence.rows, evidence.width
    is_alone, is_ranked = len(observed.signature.outputs) == 1, evidence.name in observed.ranked
    if is_ranked and is_alone:
        return Support.RECIPE, "the recipe limits its top class"
    if observed.classes == width:
        return Support.METADATA, f"it has a score for each of the {width} class names"
    if ending.is_exactly("LogSoftmax") or (ending.is_exactly("Softmax") and (sums_to_one or not len(rows))):
        return Support.STRUCTURE, f"it comes from a {ending.op}"
    if sums_to_one:
        return Support.VALUES, "each sample's scores sum to 1"
    if observed.labelled and is_alone:
        return Support.CLUES, "it is the only output, and the recipe scores it on labels"
    if _is_signal(rows) and not is_ranked:
        return Support.POSSIBLE, ""
    plausible = _spread(rows) <= _WIDEST_LOGITS
    is_linear = ending.is_linear(width)
    if is_linear and plausible:
        if weights_cancel(ending.weights):
            return Support.STRUCTURE, "the last layer's weights cancel, as training with a softmax leaves them"
        if one_class_wins(rows):
            return Support.VALUES, "it comes from a linear layer, and for each sample one score stands out"
    if _NAMES.search(evidence.name) and plausible and (is_linear or ending.pooled or ending.op == "Sigmoid"):
        return Support.CLUES, "it comes from a classifier's last layer, and is named like its scores"
    # A rare class's score hardly varies, so a classifier that has one can look like a table of quantities.
    rivals = not evidence.columns[1] or (width > 2 and len(set(rows.argmax(axis=1))) > 1)
    return (Support.SUGGESTED, "it is a vector for each sample") if rivals or is_ranked else (Support.POSSIBLE, "")


def _spread(rows: Array) -> float:
    live = rows[rows > MASKED]
    return float(np.ptp(live)) if live.size else 0.0


def _is_signal(rows: Array) -> bool:
    """Whether neighbouring entries are alike, as in a waveform or a forecast. The order of classes means little."""
    if rows.shape[1] < 32 or not len(rows):
        return False
    centred = rows - rows.mean(axis=1, keepdims=True)
    return bool(np.sum(centred[:, 1:] * centred[:, :-1]) > 0.8 * np.sum(centred**2))


def weights_cancel(weights: Array | None) -> bool:
    """The gradients of a softmax sum to zero over the classes, so the weights that it trains nearly do too."""
    return weights is not None and weights.shape[1] >= _FEWEST_FEATURES and _cancel(weights.astype(np.float32))


def _cancel(units: Array) -> bool:
    return bool(np.sum(units.sum(axis=0) ** 2) < _CANCELLED * np.sum(units**2))


def one_class_wins(rows: Array) -> bool:
    """Whether the winner depends on the sample, is confident, and rises at the others' cost or far above them."""
    if len(rows) < _FEWEST_SAMPLES or len(set(rows.argmax(axis=1))) < 2:
        return False
    second, first = np.sort(rows, axis=1)[:, -2:].T
    varying = rows - rows.mean(axis=0)
    return bool(np.median(first - second) > 1) and (_cancel(varying.T) or (_skewed(rows) and _skewed(varying)))


def _skewed(rows: Array) -> bool:
    """Whether the rows have a long upper tail, by four standard errors of the skewness of normal values."""
    standard = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
    return bool(np.mean(standard**3) > max(4 * np.sqrt(6 / rows.size), 0.3))


RECOGNISER = Recogniser(Classes.kind, read)
