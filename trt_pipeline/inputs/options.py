"""The recipe's `samples` section."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from trt_pipeline.inputs.image.options import ImageOptions
from trt_pipeline.records.source import TokenRole
from trt_pipeline.schema import AnyCase, Options, RecipePath

TextColumn = str | Annotated[list[str], Field(min_length=1, max_length=2)]


class StatedKind(Options):
    """What an input is. One key is set: the kind, with what that kind needs to know. A bare word is short for it."""

    tensor: Literal[True] | None = None
    """It is handed over untouched."""
    image: Literal[True] | Annotated[Literal["nchw", "nhwc"], AnyCase] | None = None
    """It takes images, with this layout if its shape and the graph do not show that."""
    audio: Literal[True] | None = None
    """It takes sound."""
    image_size: Annotated[Literal["wh", "hw", "scale"], AnyCase] | None = None
    """It takes the photo's width and height, the reverse, or the factors of its resize."""
    length_of: str | None = None
    """It takes the lengths of this input's sequences."""
    tokens: Annotated[TokenRole, AnyCase] | None = None
    """It takes this part of a tokenizer's result."""

    @property
    def kind(self) -> str:
        return next(name for name, value in self if value is not None)

    @model_validator(mode="after")
    def _one_kind(self) -> StatedKind:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(f"give one of {', '.join(type(self).model_fields)}")
        return self


def _bare_word(value: Any) -> Any:
    return {value.strip().lower(): True} if isinstance(value, str) else value


class SampleOptions(ImageOptions):
    images: RecipePath | None = None
    """A folder of images, for every input that takes them, or Ultralytics' `data.yaml`."""
    audio: RecipePath | None = None
    """A folder of WAV, FLAC, MP3 or OGG files."""
    sample_rate: PositiveInt | None = None
    """The rate in hertz that the model takes. By default that of its feature extractor."""
    normalize_audio: bool | None = None
    """Whether each clip gets a mean of 0 and a variance of 1. By default as the feature extractor says, or `false`."""
    frame: PositiveInt | None = None
    """For a model with state that takes any length: how many new steps of a sequence each call gets."""
    context: NonNegativeInt = 0
    """How many steps of sound from before its frame each call gets too."""
    npz: RecipePath | None = None
    """One array for each input, with samples along axis 0. Beside `images` or `text`, it feeds the other inputs."""
    text: RecipePath | None = None
    """Sentences for a text model: one to a line, or a `.csv`, `.tsv` or `.jsonl` file."""
    text_column: TextColumn | None = None
    """The column with the text, or two for pairs. By default `text`, `sentence` or another usual name."""
    tokenizer: RecipePath | None = None
    """A `tokenizer.json`, or its folder. By default the model's own."""
    max_length: PositiveInt | None = None
    """Cut text after this many tokens. By default only the model's own limit does."""
    kinds: dict[str, Annotated[StatedKind, BeforeValidator(_bare_word, json_schema_input_type=StatedKind | str)]] = {}
    """What an input is, by its name, where the evidence does not decide: `image`, `tensor`, or a one-key mapping."""
    noise: bool = False
    """Lets noise stand in for samples, in a bundle that is fit only for timing. Its short form is `samples: noise`."""
    limit: PositiveInt = 256
    """How many samples to check and calibrate on, spread evenly over those given. FP16 ranges come from all."""
    seed: NonNegativeInt = 0
    """Seeds the inputs that have no samples."""

    @property
    def image_options(self) -> ImageOptions:
        """The keys about preprocessing, without those that say which samples to use."""
        return ImageOptions(**{name: getattr(self, name) for name in ImageOptions.model_fields})

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        if data.strip().lower() != "noise":
            raise ValueError("should be noise, or a mapping that names the files under images, text, audio or npz")
        return {"noise": True}
