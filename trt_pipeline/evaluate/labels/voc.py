"""Labels as Pascal VOC's XML files: one for each photo."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses, match_labels
from trt_pipeline.evaluate.labels.pairing import label_files, pair_by_name, require_labelled_size, unpaired
from trt_pipeline.evaluate.labels.reader import LabelReader, Labels
from trt_pipeline.inputs.image.files import list_images
from trt_pipeline.inputs.source import Sample, file_samples
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.storage import read_text
from trt_pipeline.tasks.scoring import Truth


@dataclass(frozen=True)
class _Annotation:
    #: 0 where the file does not say.
    size: tuple[int, int]
    #: By their classes' names, and otherwise as COCO has them.
    objects: list[tuple[str, dict[str, Any]]]


def _files(folder: Path) -> list[Path]:
    return label_files(folder, ".xml")


def _read(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    assert options.images and options.labels
    photos, files = list_images(options.images, complete=True), _files(options.labels)
    names = [file.relative_to(options.labels).as_posix() for file in files]
    if not (places := pair_by_name(photos, names)):
        raise InputError(f"none of the XML files in {options.labels} is named after a photo such as {photos[0]}.")
    used = {name for place in places.values() for name, _ in _parse(files[place]).objects}
    indices = match_labels(used, classes, listed=True).indices

    def truth(sample: Sample) -> Truth:
        assert sample.path
        annotation = _parse(file := files[places[sample.path]])
        require_labelled_size(sample, annotation.size, file)
        return Truth(objects=[one | {"category_id": indices[name]} for name, one in annotation.objects])

    scored, warnings = file_samples(list(places), options.images), unpaired(photos, names, places)
    return Labels(scored, truth, warnings, {index: name for name, index in indices.items()})


def _parse(path: Path) -> _Annotation:
    try:
        root = ElementTree.fromstring(read_text(path).strip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML ({error}). Save it again from the labelling tool.") from error
    for element in root.iter():
        element.tag = element.tag.lower()
    if root.tag != "annotation":
        raise InputError(f"{path} starts with <{root.tag}>, and Pascal VOC's files with <annotation>.")

    def number(parent: ElementTree.Element, name: str, default: str = "") -> float:
        text = (parent.findtext(name) or default).strip()
        try:
            if math.isfinite(value := float(text.replace(",", "."))):
                return value
        except ValueError:
            pass
        raise InputError(f'{path}: <{name}> is "{text[:20]}", and must be a number.')

    objects = []
    for entry in root.findall("object"):
        left, top, right, bottom = (number(entry, f"bndbox/{name}") for name in ("xmin", "ymin", "xmax", "ymax"))
        left, top = max(left - 1, 0), max(top - 1, 0)  # VOC counts pixels from 1, and includes the last
        box = [left, top, right - left, bottom - top]
        # COCO neither demands a crowd nor counts finding it as a mistake, which is what VOC means by difficult.
        is_difficult = (entry.findtext("difficult") or "").strip().lower() in ("1", "true")
        name = (entry.findtext("name") or "").strip()
        objects.append((name, {"bbox": box, "area": box[2] * box[3], "iscrowd": int(is_difficult)}))
    return _Annotation((round(number(root, "size/width", "0")), round(number(root, "size/height", "0"))), objects)


READER = LabelReader(
    "a folder of Pascal VOC XML files",
    ("detections",),
    lambda options: bool(options.images and options.labels and options.labels.is_dir() and _files(options.labels)),
    _read,
    _files,
)
