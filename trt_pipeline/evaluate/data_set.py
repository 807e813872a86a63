"""From the recipe's `evaluate` section to samples that know their labels."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.labels.reader import Labels
from trt_pipeline.evaluate.labels.registry import readers_for
from trt_pipeline.inputs.image.files import list_images
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.registry import FILE_KINDS
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.storage import sha256_file


@dataclass(frozen=True)
class DataSet:
    samples: SampleSet
    labels: Labels


def open_data_set(options: EvaluateOptions, inputs: ModelInputs, labels: Labels) -> DataSet:
    samples = SampleSet(inputs, {options.data[0]: labels.samples})
    samples.require_readable()
    return DataSet(samples, labels)


def hash_data_set(options: EvaluateOptions) -> dict[str, str]:
    """One hash for each key that names data, so that the manifest does not grow with the data."""
    hashes = {}
    for key in (*FILE_KINDS, "labels", "classes"):
        if path := getattr(options, key):
            try:
                hashes[f"evaluate/{key}"] = _hash(_files(options, key, path), path)
            except OSError as error:
                message = f"cannot read {error.filename}: {error.strerror}. Paths are relative to the recipe."
                raise InputError(message, key=("evaluate", key)) from error
            except InputError as error:
                raise InputError(str(error), key=("evaluate", key)) from error
    return hashes


def _files(options: EvaluateOptions, key: str, path: Path) -> Sequence[Path]:
    if key == "images":
        return list_images(path, complete=True)
    if key in FILE_KINDS:
        return FILE_KINDS[key].files(path)
    return readers_for(options)[0].files(path) if key == "labels" else [path]


def _hash(files: Iterable[Path], root: Path) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(ascii((Path(os.path.relpath(file, root)).as_posix(), sha256_file(file))).encode())
    return digest.hexdigest()
