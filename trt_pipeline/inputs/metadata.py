"""What a model's ONNX metadata says about its inputs. `export` writes our keys, so they travel with every graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from trt_pipeline.errors import InputError
from trt_pipeline.graph.class_names import literal
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.image.options import ModelImageOptions
from trt_pipeline.schema import Record

IMAGES_KEY, TEXT_KEY, TOKENIZER_KEY = "trt_pipeline.images", "trt_pipeline.text", "trt_pipeline.tokenizer"

T = TypeVar("T", bound=BaseModel)


class TextConfig(Record):
    """What a text model's configuration says beyond its `tokenizer.json`."""

    max_length: int | None = None
    pad_token: str | None = None
    padding_side: Literal["left", "right"] = "right"
    lowercase: bool = False
    """Text is lowercased before the tokenizer sees it."""
    pooling: str | None = None
    """sentence-transformers' name for it, such as `mean` or `cls`."""
    normalize: bool = False
    other_modules: list[str] = []
    """sentence-transformers' modules that are neither the encoder, the pooling nor the norm."""


def image_config(metadata: Mapping[str, str]) -> ModelImageOptions | None:
    return _stored(metadata, IMAGES_KEY, ModelImageOptions) or _from_ultralytics(metadata)


def set_image_config(model: Model, config: ModelImageOptions) -> None:
    """A pass that changes an input calls this too, so that the graph is fed rightly wherever it goes."""
    entries = model.header.metadata_props
    entry = next((entry for entry in entries if entry.key == IMAGES_KEY), None) or entries.add(key=IMAGES_KEY)
    entry.value = config.model_dump_json(exclude_defaults=True)


def text_config(metadata: Mapping[str, str]) -> TextConfig:
    return _stored(metadata, TEXT_KEY, TextConfig) or TextConfig()


def _stored(metadata: Mapping[str, str], key: str, kind: type[T]) -> T | None:
    try:
        return kind.model_validate_json(metadata[key]) if key in metadata else None
    except ValidationError as error:
        raise InputError(f'the model\'s metadata "{key}" cannot be read. Export the model again.') from error


def _from_ultralytics(metadata: Mapping[str, str]) -> ModelImageOptions | None:
    """The YOLOv5 repository's exporter writes only `stride` and `names`."""
    if not {"stride", "names"} <= set(metadata):
        return None
    size = literal(metadata.get("imgsz", ""))
    valid = isinstance(size, list | tuple) and len(size) == 2 and all(type(side) is int and side > 0 for side in size)
    classifies, stretches = metadata.get("task") == "classify", metadata.get("head") == "RTDETRDecoder"
    if classifies and valid:  # only a square input is cropped to
        stretches = size[0] != size[1]
    return ModelImageOptions(
        resize="stretch" if stretches else "crop" if classifies else "letterbox",
        antialias=classifies,
        scale=1 / 255,
        size=size if valid else None,
        origin="Ultralytics' metadata",
    )
