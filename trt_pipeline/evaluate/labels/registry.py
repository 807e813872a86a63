"""Which reader the recipe's labelled data is for."""

from __future__ import annotations

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.labels import class_folders, class_table, coco, yolo
from trt_pipeline.evaluate.labels.reader import LabelReader
from trt_pipeline.recipe.evaluate import EvaluateOptions

#: The first that accepts the data reads it.
READERS = (coco.READER, yolo.READER, class_folders.READER, class_table.READER)


def reader_for(options: EvaluateOptions) -> LabelReader:
    if reader := next((reader for reader in READERS if reader.accepts(options)), None):
        return reader
    formats = "; ".join(reader.description for reader in READERS)
    raise InputError(f"{options.labels} holds labels in none of these formats: {formats}.", key=("evaluate", "labels"))
