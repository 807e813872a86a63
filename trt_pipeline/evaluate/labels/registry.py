"""Which reader the recipe's labelled data is for, and which output it labels."""

from __future__ import annotations

from collections.abc import Sequence

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.labels import (
    class_folders,
    class_table,
    coco,
    entities,
    pictures,
    relevance,
    transcripts,
    voc,
    yolo,
)
from trt_pipeline.evaluate.labels.reader import LabelReader
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.tasks.task import Task

#: The first that accepts the data, and labels one of the model's outputs, reads it.
READERS = (
    coco.READER,
    yolo.DATA_YAML,
    yolo.READER,
    voc.READER,
    pictures.READER,
    transcripts.READER,
    class_folders.READER,
    class_table.READER,
    entities.READER,
    relevance.READER,
)


def readers_for(options: EvaluateOptions) -> list[LabelReader]:
    if readers := [reader for reader in READERS if reader.accepts(options)]:
        return readers
    formats = "; ".join(reader.description for reader in READERS)
    raise InputError(f"{options.labels} holds labels in none of these formats: {formats}.", key=("evaluate", "labels"))


def reader_and_tasks(options: EvaluateOptions, tasks: Sequence[Task]) -> tuple[LabelReader, list[Task]]:
    readers = readers_for(options)
    for reader in readers:
        if labelled := [task for task in tasks if task.kind in reader.kinds]:
            return reader, labelled
    wanted = "; ".join(reader.description for reader in READERS if tasks[0].kind in reader.kinds)
    raise InputError(
        f'the labelled data is {readers[0].description}, but "{tasks[0].name}" is of the kind {tasks[0].kind}, '
        f"which takes: {wanted}."
    )
