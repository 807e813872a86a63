"""Recognising a class for each pixel or token, as integers or as scores along one axis."""

from __future__ import annotations

import re

from trt_pipeline.graph.lookups import static_size
from trt_pipeline.shapes import Array
from trt_pipeline.signature.outputs.classes import one_class_wins, weights_cancel
from trt_pipeline.signature.outputs.evidence import Evidence, Reading, Recogniser, Support
from trt_pipeline.tasks.columns import distinct_rows
from trt_pipeline.tasks.context import MARGINS, context_name
from trt_pipeline.tasks.label_map import LabelMap, LabelMapSettings
from trt_pipeline.tasks.top_class import are_probabilities, typical_lead

_NAMES = re.compile("logit|class|prob|seg", re.IGNORECASE)


def read(evidence: Evidence) -> Reading | None:
    if not evidence.is_float:
        return _read_integers(evidence)
    if (axis := _class_axis(evidence)) is None:
        return None
    rows = distinct_rows(evidence.batches, axis)
    of_photo = evidence.covers_the_photo(axis)
    settings = LabelMapSettings(
        class_axis=axis, lead=typical_lead(rows), classes=rows.shape[1], of_photo=of_photo
    ).model_dump()
    if evidence.width:  # one position for each sample is a classifier's case
        return Reading(Support.POSSIBLE, settings=settings)
    observed, sums_to_one = evidence.observed, are_probabilities(rows)
    is_ranked = evidence.name in observed.ranked
    if is_ranked and len(observed.signature.outputs) == 1:
        return Reading(Support.RECIPE, "the recipe limits its top class", settings)
    if evidence.has_samples_first and observed.classes == rows.shape[1]:
        return Reading(Support.METADATA, f"axis {axis} has a score for each of the class names", settings)
    if evidence.has_samples_first and sums_to_one:
        return Reading(Support.VALUES, f"its scores sum to 1 along axis {axis}", settings)
    if of_photo and observed.labelled and len(observed.signature.outputs) == 1 and rows.shape[1] != 3:
        return Reading(Support.CLUES, "it is the only output, and the recipe scores it on labels", settings)
    if of_photo and (because := _why_a_segmenters(evidence, rows)):
        return Reading(Support.CLUES, f"it covers the photo, comes from a linear layer, and {because}", settings)
    is_likely = is_ranked or sums_to_one or _NAMES.search(evidence.name)
    return Reading(Support.SUGGESTED if is_likely else Support.POSSIBLE, f"axis {axis} could hold scores", settings)


def _why_a_segmenters(evidence: Evidence, rows: Array) -> str:
    """Heatmaps, flow and features cover a photo too, but their channels do not compete."""
    if not evidence.ending.is_linear(rows.shape[1]):
        return ""
    if weights_cancel(evidence.ending.weights) or one_class_wins(rows):
        return "its channels compete"
    return "is named like scores" if _NAMES.search(evidence.name) else ""


def _read_integers(evidence: Evidence) -> Reading | None:
    if not re.match("u?int|bool", evidence.batches[0].dtype.name if evidence.batches else evidence.meaning.dtype):
        return None
    shape, node = evidence.shape, evidence.ending.node if evidence.ending.op == "ArgMax" else None
    kept_axis = None if len(shape) != 4 or 1 not in shape[1::2] else shape.index(1, 1)
    settings = LabelMapSettings(
        classes=(node and static_size(node.inputs[0], node.attrs.get("axis", 0))) or 0,
        of_photo=evidence.covers_the_photo(kept_axis),
        has_margins=any(context_name(MARGINS, evidence.name) in outputs for outputs in evidence.observed.examples),
    ).model_dump()
    if node and (evidence.meaning.batch_axis is not None or settings["of_photo"]):
        return Reading(Support.STRUCTURE, "it comes from an ArgMax", settings)
    return Reading(Support.SUGGESTED, "it holds whole numbers", settings)


def _class_axis(evidence: Evidence) -> int | None:
    """The second axis or the last, whichever the evidence leaves."""
    batches = evidence.batches
    if not evidence.has_values or batches[0].ndim < 2 or any(batch.ndim != batches[0].ndim for batch in batches):
        return None
    shape, last = batches[0].shape, batches[0].ndim - 1
    axes = [
        axis for axis in sorted({1, last}) if shape[axis] > 1 and all(b.shape[axis] == shape[axis] for b in batches)
    ]
    for clue in (
        [axis for axis in axes if shape[axis] == evidence.observed.classes],
        [axis for axis in axes if are_probabilities(distinct_rows(batches, axis))],
    ):
        if len(clue) == 1:
            return clue[0]
    if last <= 2:
        return axes[0] if len(axes) == 1 else None
    # A map is laid out as the image is, unless it is square the other way.
    if (shape[1] == shape[2]) != (shape[-2] == shape[-1]):
        axis = last if shape[1] == shape[2] else 1
    else:
        image = evidence.observed.image
        axis = last if image and image[0].layout == "nhwc" else 1
    return axis if axis in axes else None


RECOGNISER = Recogniser(LabelMap.kind, read)
