"""Labels that are a picture for each photo: a mask of classes, or what the model should make of the photo."""

from __future__ import annotations

import re
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses
from trt_pipeline.evaluate.labels.pairing import pair_by_name, unpaired
from trt_pipeline.evaluate.labels.reader import LabelReader, Labels
from trt_pipeline.inputs.image.files import holds_images, list_images
from trt_pipeline.inputs.source import Sample, file_samples
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.tasks.scoring import Truth

#: What data sets add to a photo's name for its label.
_ADDITION = re.compile(r"[-_.](mask|seg|label|labels|gt|hr|depth|alpha|matte)(?=\.\w+$)", re.IGNORECASE)


def _files(folder: Path) -> list[Path]:
    return list_images(folder, complete=True)


def _read(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    assert options.images and options.labels
    photos, files = list_images(options.images, complete=True), _files(options.labels)
    if photos == files:
        raise InputError(
            "evaluate.images and evaluate.labels name the same files. Keep the labels in their own folder."
        )
    names = [file.relative_to(options.labels).as_posix() for file in files]
    places = pair_by_name(photos, names) or pair_by_name(photos, [_ADDITION.sub("", name) for name in names])
    if not places:
        raise InputError(f"none of the pictures in {options.labels} is named after a photo such as {photos[0]}.")

    def truth(sample: Sample) -> Truth:
        assert sample.path
        return Truth(file=files[places[sample.path]])

    return Labels(file_samples(list(places), options.images), truth, unpaired(photos, names, places))


READER = LabelReader(
    "a folder of masks or target pictures",
    ("label_map", "picture"),
    lambda options: bool(
        options.images and options.labels and options.labels.is_dir() and holds_images(options.labels)
    ),
    _read,
    _files,
)
