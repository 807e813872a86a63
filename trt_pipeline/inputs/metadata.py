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

AUDIO_KEY, VOCABULARY_KEY = "trt_pipeline.audio", "trt_pipeline.vocabulary"
#: transformers' word for what a classifier was trained for, such as `multi_label_classification`.
PROBLEM_KEY = "problem_type"
#: Where PP-OCR's recognisers keep their characters, one to a line.
_CHARACTERS_KEY = "character"

T = TypeVar("T", bound=BaseModel)


class TextConfig(Record):
    """What a text model's configuration says beyond its `tokenizer.json`."""

    max_length: int | None = None
    pad_token: str | None = None
    end_id: int | None = None
    padding_side: Literal["left", "right"] = "right"
    lowercase: bool = False
    """Text is lowercased before the tokenizer sees it."""
    pooling: str | None = None
    """sentence-transformers' name for it, such as `mean` or `cls`."""
    normalize: bool = False
    other_modules: list[str] = []
    """sentence-transformers' modules that are neither the encoder, the pooling nor the norm."""


class Vocabulary(Record):
    """What each class of a CTC model spells."""

    tokens: list[str]
    blank: int


def vocabulary(metadata: Mapping[str, str], classes: int) -> Vocabulary | None:
    """The model's own, if it has one for this many classes."""
    if found := stored(metadata, VOCABULARY_KEY, Vocabulary):
        return found if len(found.tokens) == classes else None
    characters = metadata.get(_CHARACTERS_KEY, "").rstrip("\n")
    return paddle_vocabulary(characters.split("\n"), classes) if characters else None


def paddle_vocabulary(characters: list[str], classes: int) -> Vocabulary | None:
    """The blank comes first, and most models have a space last."""
    return Vocabulary(tokens=["", *characters, " "][:classes], blank=0) if classes - len(characters) in (1, 2) else None


def image_config(metadata: Mapping[str, str]) -> ModelImageOptions | None:
    return stored(metadata, IMAGES_KEY, ModelImageOptions) or _from_ultralytics(metadata) or _from_paddle(metadata)


def set_image_config(model: Model, config: ModelImageOptions) -> None:
    """A pass that changes an input calls this too, so that the graph is fed rightly wherever it goes."""
    entries = model.header.metadata_props
    entry = next((entry for entry in entries if entry.key == IMAGES_KEY), None) or entries.add(key=IMAGES_KEY)
    entry.value = config.model_dump_json(exclude_defaults=True)


def text_config(metadata: Mapping[str, str]) -> TextConfig:
    return stored(metadata, TEXT_KEY, TextConfig) or TextConfig()


def stored(metadata: Mapping[str, str], key: str, kind: type[T]) -> T | None:
    try:
        return kind.model_validate_json(metadata[key]) if key in metadata else None
    except ValidationError as error:
        raise InputError(f'the model\'s metadata "{key}" cannot be read. Export the model again.') from error


def _from_paddle(metadata: Mapping[str, str]) -> ModelImageOptions | None:
    if _CHARACTERS_KEY not in metadata:
        return None
    values = {"channel_order": "bgr", "scale": 1 / 255, "mean": [0.5], "std": [0.5]}
    fit = {"resize": "line", "antialias": False, "pad_normalised": True, "size": (48, 320)}
    return ModelImageOptions.model_validate({**values, **fit, "origin": "PP-OCR's metadata"})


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
