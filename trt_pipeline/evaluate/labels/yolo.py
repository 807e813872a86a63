"""Labels as YOLO text files: one for each photo, with a line for each object."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses, first_conflict, read_classes
from trt_pipeline.evaluate.labels.pairing import label_files, mirrors, pair_by_name
from trt_pipeline.evaluate.labels.reader import LabelReader, Labels
from trt_pipeline.inputs.image.data_yaml import DataYaml, is_data_yaml, label_file
from trt_pipeline.inputs.image.files import list_images
from trt_pipeline.inputs.source import Sample, file_samples
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.shapes import Array
from trt_pipeline.storage import read_text
from trt_pipeline.tasks.scoring import Truth
from trt_pipeline.text import counted

_FORM = "A line is a class, then the centre's x and y, the width and the height as fractions of the photo."
#: A box, perhaps with a confidence, has at most this many numbers.
_BOX_LENGTH = 6
#: Read as a box, about half of all polygons leave the photo. Few true boxes do.
_MOST_OUTSIDE = 0.2

LabelFormat = Literal["keypoints", "polygons"]


def _label_files(folder: Path) -> list[Path]:
    return label_files(folder, ".txt")


def _accepts(options: EvaluateOptions) -> bool:
    return bool(options.images and options.labels and options.labels.is_dir() and _label_files(options.labels))


def _read_labels(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    assert options.images and options.labels
    folder, photos = options.labels, list_images(options.images, complete=True)
    files = _label_files(folder)
    paired = _pair(folder, files, photos)
    if (listed := folder / "classes.txt").is_file():  # which labelling tools leave
        _require_the_models_order(read_classes(listed), listed, classes)
    labels = _labels(options, photos, paired, options.label_format, classes)
    if stray := sorted(set(files) - set(paired.values())):
        warning = f"ignored {counted(len(stray), 'label file')} with no photo, such as {stray[0].name}."
        labels.warnings.insert(0, warning)
    return labels


def _read_data_yaml(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    assert options.images and options.labels
    data, photos = DataYaml.read(options.labels), list_images(options.images, complete=True)
    paired = {photo: file for photo in photos if (file := label_file(photo)).is_file()}
    if not paired:
        raise InputError(f"no photo has a label file where Ultralytics keeps them, such as {label_file(photos[0])}.")
    _require_the_models_order(data.names, data.path, classes)
    label_format = options.label_format or ("keypoints" if "kpt_shape" in data.fields else "polygons")
    return replace(_labels(options, photos, paired, label_format, classes), names=dict(enumerate(data.names)))


def _data_yaml_files(path: Path) -> list[Path]:
    return [path, *filter(Path.is_file, map(label_file, list_images(path, complete=True)))]


def _labels(
    options: EvaluateOptions,
    photos: Sequence[Path],
    paired: Mapping[Path, Path],
    stated: LabelFormat | None,
    classes: ModelClasses,
) -> Labels:
    """A photo that has no file has no objects."""
    assert options.images
    label_format = stated or _find_format(paired.values())
    for file in paired.values():  # now, and not after the model has run for an hour
        _read(file, label_format, classes.count)

    def truth(sample: Sample) -> Truth:
        assert sample.path and sample.placement
        objects = _read(paired[sample.path], label_format, classes.count) if sample.path in paired else []
        return Truth(objects=[_as_annotation(index, points * sample.placement.original) for index, points in objects])

    warnings = []
    if bare := [photo for photo in photos if photo not in paired]:
        warnings.append(f"took {counted(len(bare), 'photo')} with no label file, such as {bare[0].name}, as empty.")
    return Labels(file_samples(photos, options.images), truth, warnings)


def _pair(folder: Path, files: Sequence[Path], photos: Sequence[Path]) -> dict[Path, Path]:
    names = [file.relative_to(folder).as_posix() for file in files]
    places = pair_by_name(photos, names)
    if not places:
        raise InputError(f"none of the {len(files)} text files in {folder} is named after a photo such as {photos[0]}.")
    astray = [photo for photo, place in places.items() if not mirrors(photo, names[place])]
    if astray and len(astray) < len(places):
        raise InputError(
            f"{files[places[astray[0]]]} is not where the other photos' labels are, so it may label {astray[0]} or "
            "another photo of that name. Move it, or name a folder that holds only these labels with evaluate.labels."
        )
    return {photo: files[place] for photo, place in places.items()}


def _require_the_models_order(listed: Sequence[str], file: Path, classes: ModelClasses) -> None:
    """`listed` says what the lines' numbers mean."""
    if (index := first_conflict(listed, classes.names)) is not None:
        raise InputError(
            f'class {index} is "{listed[index]}" in {file}, and "{classes.names[index]}" to the model. Number the '
            "labels in the model's order, or correct class_names. If that file is out of date, remove it."
        )


def _find_format(files: Iterable[Path]) -> LabelFormat:
    """What the lines that are longer than a box hold. One line may fit both formats, so all of them decide."""
    lengths, example, count, outside, with_visibility = set(), "", 0, 0, 0
    for file in files:
        for number, row in _rows(file).items():
            if len(row) > _BOX_LENGTH:
                lengths.add(len(row))
                example, count = example or f"{file}:{number}", count + 1
                outside += bool((np.abs(_corners(row) - 0.5) > 0.52).any())
                with_visibility += (len(row) - 5) % 3 == 0 and bool(np.isin(row[7::3], (0, 1, 2)).all())
    if with_visibility == count:
        return "keypoints"
    if len(lengths) > 1 or outside > _MOST_OUTSIDE * count:  # every object has the same number of keypoints
        return "polygons"
    if lengths.pop() % 2 == 0:  # a class and a polygon's points are an odd number
        return "keypoints"
    raise InputError(
        f"{example} and the lines like it may be a box with keypoints, or a polygon. "
        "Set evaluate.label_format to keypoints or polygons."
    )


def _rows(path: Path) -> Mapping[int, Array]:
    """By the number of their line."""
    rows = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if cells := [cell for cell in re.split(r"[\s,;]+", line.partition("#")[0]) if cell]:
            try:
                rows[number] = np.array(cells, np.float64)
            except ValueError as error:
                raise InputError(f'{path}:{number}: "{line[:60]}" is not all numbers. {_FORM}') from error
    return rows


def _read(path: Path, label_format: LabelFormat, classes: int) -> list[tuple[int, Array]]:
    """Each object's class, and `[n,2]` points: a box's two corners, or a polygon."""
    objects = []
    for number, row in _rows(path).items():
        points = _outline(row, label_format)
        if points is None or not (np.abs(points - 0.5) <= 1).all() or not (row[0] >= 0 and row[0] % 1 == 0):
            shown = " ".join(f"{value:g}" for value in row)
            raise InputError(f'{path}:{number}: cannot read "{shown[:60]}". {_FORM}')
        if classes and row[0] >= classes:
            raise InputError(
                f"{path}:{number}: there is no class {row[0]:.0f}. The model's run from 0 to {classes - 1}."
            )
        objects.append((int(row[0]), points))
    return objects


def _outline(row: Array, label_format: LabelFormat) -> Array | None:
    if len(row) > _BOX_LENGTH and label_format == "polygons":
        return row[1:].reshape(-1, 2) if len(row) % 2 else None
    return _corners(row) if len(row) >= 5 and (row[3:5] >= 0).all() else None


def _corners(row: Array) -> Array:
    return np.array([row[1:3] - row[3:5] / 2, row[1:3] + row[3:5] / 2])


def _as_annotation(index: int, points: Array) -> dict[str, Any]:
    extent = np.ptp(points, axis=0)
    box = {"category_id": index, "bbox": [*points.min(axis=0), *extent], "area": extent.prod(), "iscrowd": 0}
    return box | ({"segmentation": [points.reshape(-1).tolist()]} if len(points) > 2 else {})


READER = LabelReader("a folder of YOLO text files", ("detections",), _accepts, _read_labels, _label_files)
DATA_YAML = LabelReader(
    "Ultralytics' data.yaml",
    ("detections",),
    lambda options: bool(options.labels and is_data_yaml(options.labels)),
    _read_data_yaml,
    _data_yaml_files,
)
