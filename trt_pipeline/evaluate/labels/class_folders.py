"""A classifier's photos, in a folder for each class."""

from __future__ import annotations

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses, match_labels
from trt_pipeline.evaluate.labels.by_class import by_class
from trt_pipeline.evaluate.labels.reader import LabelReader, Labels
from trt_pipeline.inputs.image.files import list_images
from trt_pipeline.inputs.registry import FILE_KINDS
from trt_pipeline.inputs.source import file_samples
from trt_pipeline.recipe.evaluate import EvaluateOptions


def _read(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    key, folder = options.data
    samples = file_samples(
        list_images(folder, complete=True) if options.images else FILE_KINDS[key].files(folder), folder
    )
    if loose := next((sample for sample in samples if sample.label is None), None):
        raise InputError(
            f"{loose.path} is in no class's folder. Put a classifier's photos in a folder for each class, "
            "or name a detector's labels with evaluate.labels."
        )
    labels = {sample.label or "" for sample in samples}
    return by_class(samples, match_labels(labels, classes, listed=bool(options.classes), folders=True))


READER = LabelReader(
    "files in a folder for each class, without evaluate.labels",
    ("classes",),
    accepts=lambda options: not (options.text or options.labels),
    read=_read,
)
