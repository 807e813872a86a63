"""Labels in COCO's JSON format."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses, match_categories
from trt_pipeline.evaluate.labels.pairing import pair_by_name, require_labelled_size
from trt_pipeline.evaluate.labels.reader import LabelReader, Labels
from trt_pipeline.inputs.image.files import list_images
from trt_pipeline.inputs.source import Sample, file_samples
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.storage import read_text
from trt_pipeline.tasks.scoring import Truth
from trt_pipeline.text import counted


class _Image(TypedDict):
    id: int | str
    file_name: str
    width: NotRequired[int]
    height: NotRequired[int]


class _Annotation(TypedDict):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    area: NotRequired[FiniteFloat]
    iscrowd: NotRequired[int]
    segmentation: NotRequired[Any]
    keypoints: NotRequired[list[FiniteFloat]]


class _Category(TypedDict):
    id: int
    name: NotRequired[str]


class _File(TypedDict):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def _accepts(options: EvaluateOptions) -> bool:
    path = options.images and options.labels
    return bool(path and not path.is_dir() and (path.suffix.lower() == ".json" or read_text(path).lstrip()[:1] == "{"))


def _read(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    assert options.images and options.labels
    path, photos = options.labels, list_images(options.images, complete=True)
    data = _load(path)
    places = pair_by_name(photos, [image["file_name"] for image in data["images"]])
    if not places:
        example = f', such as "{data["images"][0]["file_name"]}"' if data["images"] else ""
        raise InputError(f"none of the photos that {path} labels{example}, is among those such as {photos[0]}.")
    images = {photo: data["images"][place] for photo, place in places.items()}
    objects: dict[str, list[_Annotation]] = {str(image["id"]): [] for image in images.values()}
    for annotation in data["annotations"]:
        objects.get(str(annotation["image_id"]), []).append(annotation)
    names = {category["id"]: category.get("name", str(category["id"])) for category in data["categories"]}
    used = {annotation["category_id"] for found in objects.values() for annotation in found}
    if unknown := used - names.keys():
        raise InputError(f'{path} has objects of category {min(unknown)}, which its "categories" do not list.')
    indices = match_categories(names, used, classes)

    def truth(sample: Sample) -> Truth:
        assert sample.path
        image = images[sample.path]
        require_labelled_size(sample, (image.get("width", 0), image.get("height", 0)), path)
        return Truth(objects=[_complete(one, indices[one["category_id"]]) for one in objects[str(image["id"])]])

    warnings = [
        f"{counted(count, 'photo')} {what}."
        for count, what in (
            (len(photos) - len(images), f"not listed in {path.name} went unscored"),
            (len(data["images"]) - len(images), f"listed in {path.name} could not be found"),
        )
        if count
    ]
    scored = file_samples([photo for photo in photos if photo in images], options.images)
    return Labels(scored, truth, warnings, {index: names[category] for category, index in indices.items()})


def _load(path: Path) -> _File:
    try:
        return TypeAdapter(_File).validate_json(read_text(path))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the file"
        raise InputError(
            f"{path} is not a COCO JSON file with images, annotations and categories ({where}: {problem['msg']})."
        ) from error


def _complete(annotation: _Annotation, index: int) -> dict[str, Any]:
    """With what pycocotools needs and many tools leave out, and without the empty lists that they leave in."""
    box = list(annotation["bbox"])
    given = {key: value for key, value in annotation.items() if value not in ([], None)}
    return {"iscrowd": 0, "area": box[2] * box[3], **given, "bbox": box, "category_id": index}


READER = LabelReader("a COCO JSON file", ("detections",), _accepts, _read)
