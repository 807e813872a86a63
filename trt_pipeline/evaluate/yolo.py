"""Labels as YOLO text files: one for each photo, with a line for each object."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses
from trt_pipeline.evaluate.labels import Labels, pair_by_name
from trt_pipeline.samples.source import Sample
from trt_pipeline.shapes import Array
from trt_pipeline.storage import read_text
from trt_pipeline.tasks.scoring import Truth
from trt_pipeline.text import counted

_FORM = "A line is a class, then the centre's x and y, the width and the height as fractions of the photo."


def label_files(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.suffix.lower() == ".txt" and not path.name.startswith("."))
    return sorted(filter(Path.is_file, files))


def read_yolo(folder: Path, photos: Sequence[Path], classes: ModelClasses) -> Labels:
    """A photo that has no file has no objects."""
    files = label_files(folder)
    paired = {photo: files[place] for photo, place in pair_by_name(photos, list(map(str, files))).items()}
    if not paired:
        raise InputError(f"none of the {len(files)} text files in {folder} is named after a photo such as {photos[0]}.")
    for file in paired.values():  # now, and not after the model has run for an hour
        _read(file, classes.count)

    def truth(sample: Sample) -> Truth:
        assert sample.path and sample.placement
        rows = _read(paired[sample.path], classes.count) if sample.path in paired else []
        return Truth(objects=[_as_annotation(row, sample.placement.original) for row in rows])

    warnings = []
    if stray := sorted(set(files) - set(paired.values())):
        warnings.append(f"ignored {counted(len(stray), 'label file')} with no photo, such as {stray[0].name}.")
    if bare := [photo for photo in photos if photo not in paired]:
        warnings.append(f"took {counted(len(bare), 'photo')} with no label file, such as {bare[0].name}, as empty.")
    return Labels(photos, truth, warnings)


def _read(path: Path, classes: int) -> list[Array]:
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (cells := [cell for cell in re.split(r"[\s,;]+", line.partition("#")[0]) if cell]):
            continue
        try:
            row = np.array(cells, np.float64)
        except ValueError as error:
            raise InputError(f'{path}:{number}: "{line[:60]}" is not all numbers. {_FORM}') from error
        geometry = _outline(row) if len(row) >= 5 else None
        if geometry is None or not (np.abs(geometry - 0.5) <= 1).all() or not (row[0] >= 0 and row[0] % 1 == 0):
            raise InputError(f'{path}:{number}: cannot read "{line[:60]}". {_FORM}')
        if classes and row[0] >= classes:
            raise InputError(
                f"{path}:{number}: there is no class {row[0]:.0f}. The model's run from 0 to {classes - 1}."
            )
        rows.append(row)
    return rows


def _outline(row: Array) -> Array | None:
    """`[n,2]` points: a box's two corners, or a polygon. A confidence or keypoints may follow a box."""
    rest = row[5:]
    if len(rest) < 2 or (len(rest) % 3 == 0 and np.isin(rest[2::3], (0, 1, 2)).all()):
        return np.array([row[1:3] - row[3:5] / 2, row[1:3] + row[3:5] / 2]) if (row[3:5] >= 0).all() else None
    return row[1:].reshape(-1, 2) if len(row) % 2 else None


def _as_annotation(row: Array, size: tuple[int, int]) -> dict[str, Any]:
    outline = _outline(row)
    assert outline is not None
    points = outline * size
    extent = np.ptp(points, axis=0)
    box = {"category_id": int(row[0]), "bbox": [*points.min(axis=0), *extent], "area": extent.prod(), "iscrowd": 0}
    return box | ({"segmentation": [points.reshape(-1).tolist()]} if len(points) > 2 else {})
