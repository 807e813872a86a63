"""A few samples with the reference's and the final graph's answers, for the report. Photos are drawn there instead."""

from __future__ import annotations

from trt_pipeline.check.memo import Memo
from trt_pipeline.check.reference import Reference
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.records.evaluation import ChangedSample
from trt_pipeline.tasks.outputs import tasks_of
from trt_pipeline.tasks.rows import rows_of

_MOST = 6


def example_answers(reference: Reference, final: Memo) -> list[ChangedSample]:
    """From the golden cases, which both graphs have answered already."""
    signature, names, found = reference.signature, reference.class_names or [], dict[str, ChangedSample]()
    if image_settings(signature) or signature.state:
        return []
    task = tasks_of(signature)[0]
    for case in reference.golden_cases:
        if case.sample_shapes == reference.corners[0].sample_shapes:  # the smallest shape cuts most samples short
            batch = reference.samples.read(case.shapes, case.start)
            sides = [
                rows_of(batch.feeds, run(batch.feeds), signature.batch_axes) for run in (reference.expected, final)
            ]
            for sample, *rows in zip(batch.samples, *sides, strict=False):
                before, after = (row.answer(task, sample).caption(names) for row in rows)
                if before:
                    found.setdefault(sample.id, ChangedSample(sample=sample.title, reference=before, final=after))
    return list(found.values())[:_MOST]
