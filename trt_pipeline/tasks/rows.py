"""One sample's place in the outputs of a batch."""

from __future__ import annotations

from dataclasses import dataclass

from trt_pipeline.inputs.source import Sample
from trt_pipeline.shapes import BatchAxes, Tensors, sample_count
from trt_pipeline.tasks.answers import Answer
from trt_pipeline.tasks.task import Task


@dataclass(frozen=True)
class Row:
    outputs: Tensors
    slot: int
    slots: int

    def answer(self, task: Task, sample: Sample) -> Answer:
        return task.answers(self.outputs, self.slots)[self.slot].about(sample)


def rows_of(feeds: Tensors, outputs: Tensors, batch_axes: BatchAxes) -> list[Row]:
    slots = sample_count(feeds, batch_axes)
    return [Row(outputs, slot, slots) for slot in range(slots)]
