"""A classifier's photos, in a folder for each class."""

from __future__ import annotations

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses, match_labels
from trt_pipeline.evaluate.labels.by_class import by_class
from trt_pipeline.evaluate.labels.reader import LabelReader, Labels
from trt_pipeline.inputs.image.files import list_images
from trt_pipeline.inputs.image.kind import photo_samples
from trt_pipeline.recipe.evaluate import EvaluateOptions


def _read(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    assert options.images
    samples = photo_samples(list_images(options.images, complete=True), options.images)
    if loose := next((sample for sample in samples if sample.label is None), None):
        raise InputError(
            f"{loose.path} is in no class's folder. Put a classifier's photos in a folder for each class, "
            "or name a detector's labels with evaluate.labels."
        )
    labels = {sample.label or "" for sample in samples}
    return by_class(samples, match_labels(labels, classes, listed=bool(options.classes), folders=True))


READER = LabelReader(
    "photos in a folder for each class, without evaluate.labels",
    accepts=lambda options: bool(options.images) and not options.labels,
    read=_read,
)
