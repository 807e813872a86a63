"""From the recipe's `evaluate` section to samples that know their labels."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses, match_labels
from trt_pipeline.evaluate.coco import read_coco
from trt_pipeline.evaluate.labels import Labels
from trt_pipeline.evaluate.yolo import label_files, read_yolo
from trt_pipeline.inputs.feeder import Feeder
from trt_pipeline.inputs.image.files import list_images
from trt_pipeline.inputs.source import Sample, Source
from trt_pipeline.inputs.text.files import read_sentences
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.storage import sha256_file
from trt_pipeline.tasks.scoring import Truth


@dataclass(frozen=True)
class DataSet:
    source: Source
    labels: Labels


def open_data_set(options: EvaluateOptions, feeder: Feeder, classes: ModelClasses) -> DataSet:
    if options.text:
        sentences = read_sentences(options.text, options.text_column, options.label_column, labelled=True)
        return DataSet(feeder.sentences(sentences), _by_class(sentences, options, classes))
    assert options.images
    photos = list_images(options.images, complete=True)
    if options.labels:
        if options.labels.is_dir():
            labels = read_yolo(options.labels, photos, classes, options.label_format)
        else:
            labels = read_coco(options.labels, photos, classes)
        return DataSet(feeder.photos(labels.photos, options.images), labels)
    source = feeder.photos(photos, options.images)
    return DataSet(source, _by_class(list(map(source.sample, range(len(source)))), options, classes))


def hash_data_set(options: EvaluateOptions) -> dict[str, str]:
    """One hash for each key that names data, so that the manifest does not grow with the data."""
    hashes = {}
    for key in ("images", "labels", "text", "classes"):
        if path := getattr(options, key):
            try:
                files = (
                    list_images(path, complete=True)
                    if key == "images"
                    else label_files(path)
                    if path.is_dir()
                    else [path]
                )
                hashes[f"evaluate/{key}"] = _hash(files, path)
            except OSError as error:
                message = f"cannot read {error.filename}: {error.strerror}. Paths are relative to the recipe."
                raise InputError(message, key=("evaluate", key)) from error
            except InputError as error:
                raise InputError(str(error), key=("evaluate", key)) from error
    return hashes


def _hash(files: Iterable[Path], root: Path) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(ascii((file.relative_to(root).as_posix(), sha256_file(file))).encode())
    return digest.hexdigest()


def _by_class(samples: Sequence[Sample], options: EvaluateOptions, classes: ModelClasses) -> Labels:
    if loose := next((sample for sample in samples if sample.label is None), None):
        raise InputError(
            f"{loose.path} is in no class's folder. Put a classifier's photos in a folder for each class, "
            "or name a detector's labels with evaluate.labels."
        )
    found = {sample.label or "" for sample in samples}
    matched = match_labels(found, classes, listed=bool(options.classes), folders=bool(options.images))
    warning = "the labels were taken for the model's classes in alphabetical order. Set evaluate.classes if not."
    return Labels(
        photos=[],
        truth=lambda sample: Truth(category=matched.indices[sample.label or ""]),
        warnings=[warning] if matched.alphabetical else [],
        names={index: label for label, index in matched.indices.items()},
        alphabetical=matched.alphabetical,
    )
