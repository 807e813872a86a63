"""Saying so when a pass is weaker evidence than it looks."""

from __future__ import annotations

from collections.abc import Sequence

from trt_pipeline.records.comparison import Trial
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.detections import CANDIDATES


def empty_output_warnings(trials: Sequence[Trial]) -> list[str]:
    always_empty: dict[str, bool] = {}
    for comparison in (comparison for trial in trials for comparison in trial.comparisons):
        always_empty[comparison.output] = always_empty.get(comparison.output, True) and comparison.empty
    return [
        "no sample had a detection, and agreeing on empty results is not evidence. "
        "Add samples in which the model finds something."
        if output == "detections"
        else f'output "{output}" was all zeros for every sample, and agreeing on that is not evidence.'
        for output, empty in always_empty.items()
        if empty
    ]


def crowded_samples(expected: Tensors, labels: Sequence[str]) -> list[str]:
    """The samples that filled every one of NMS's candidate slots."""
    if CANDIDATES not in expected:
        return []
    return [label for label, last in zip(labels, expected[CANDIDATES][:, -1, 5], strict=False) if last >= 0]


def crowding_warnings(crowded: Sequence[str]) -> list[str]:
    if not crowded:
        return []
    names = list(dict.fromkeys(crowded))
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return [
        f"{', '.join(names[:3])}{more} reached max_candidates, so NMS never saw the lower scores and detections may "
        "be lost. Raise max_candidates or score_threshold."
    ]
