"""Labels that name one class for each sample."""

from __future__ import annotations

from collections.abc import Sequence

from trt_pipeline.evaluate.classes import Matched
from trt_pipeline.evaluate.labels.reader import Labels
from trt_pipeline.inputs.source import Sample
from trt_pipeline.tasks.scoring import Truth

_ALPHABETICAL = "the labels were taken for the model's classes in alphabetical order. Set evaluate.classes if not."


def by_class(samples: Sequence[Sample], matched: Matched) -> Labels:
    return Labels(
        samples,
        truth=lambda sample: Truth(category=matched.indices[sample.label or ""]),
        warnings=[_ALPHABETICAL] if matched.alphabetical else [],
        names={index: label for label, index in matched.indices.items()},
        alphabetical=matched.alphabetical,
    )
