"""What a recipe or a model says about preprocessing. Either may leave any of it unsaid."""

from __future__ import annotations

from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.plan import Anchor, Interpolation, Resize
from trt_pipeline.inputs.image.processors import Processor
from trt_pipeline.schema import AnyCase, Options

#: For RGB values from 0 to 1.
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def _fraction(value: Any) -> Any:
    try:
        return float(Fraction(value.replace(" ", ""))) if isinstance(value, str) else value
    except ZeroDivisionError as error:
        raise ValueError(f"{value} divides by zero") from error


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) or str(value).strip().lower() == "imagenet" else [value]


def _ascending(levels: tuple[float, float]) -> tuple[float, float]:
    if levels[0] >= levels[1]:
        raise ValueError("it is [black, white], and white must be the larger")
    return levels


Imagenet = Annotated[Literal["imagenet"], AnyCase]
Order = Annotated[Literal["rgb", "bgr"], AnyCase]
Scale = Annotated[PositiveFloat, BeforeValidator(_fraction, json_schema_input_type=float | str)]
_PerChannel = BeforeValidator(_listed, json_schema_input_type=list[float] | float | Literal["imagenet"])
Mean = Annotated[Annotated[list[float], Field(min_length=1)] | Imagenet, _PerChannel]
Deviation = Annotated[Annotated[list[PositiveFloat], Field(min_length=1)] | Imagenet, _PerChannel]


def per_channel(name: str, values: list[float] | str | None, order: str) -> list[float]:
    """The figures for `mean` or `std`. ImageNet's follow the order of the channels; a list is already in it."""
    if isinstance(values, str):
        return IMAGENET[name][:: -1 if order == "bgr" else 1]
    return values or [float(name == "std")]


class ImageOptions(Options):
    resize: Annotated[Resize, AnyCase] | None = None
    """How an image is fitted to the input. By default the model's way, or `letterbox`."""
    crop_fraction: Annotated[float, Field(ge=0.1, le=2)] | None = None
    """The share of the fitted image's side that the input shows, as timm's `crop_pct`. By default the model's, or 1."""
    interpolation: Annotated[Interpolation, AnyCase] | None = None
    """By default the model's, or `bilinear`."""
    antialias: bool | None = None
    """`true` resizes as Pillow does, and `false` as OpenCV's bilinear does. By default the model's way, or `true`."""
    pad_value: Annotated[int, Field(ge=0, le=255)] | None = None
    """The grey around a letterboxed image. By default 114."""
    anchor: Annotated[Anchor, AnyCase] | None = None
    """Where a letterboxed image lies: `centre` or `top_left`. By default the model's way, or `centre`."""
    channel_order: Order | None = None
    """By default the model's, `rgb`, or what `normalize_input` was told."""
    scale: Scale | None = None
    """Multiplies pixels. By default the model's, or 1/255; 1 for a `uint8` input and after `normalize_input`."""
    mean: Mean | None = None
    """Subtracted after scaling: one number, one for each channel, or `imagenet`. By default the model's, or 0."""
    std: Deviation | None = None
    """Divides the result, likewise."""
    pixel_range: Annotated[tuple[float, float], AfterValidator(_ascending)] | None = None
    """Black and white in grey image files of more than 8 bits. By default 0 and 65535, or 0 and 1 for floats."""

    @property
    def normalises(self) -> bool:
        """Whether these options change the values of pixels."""
        return self.scale is not None or self.standardises

    @property
    def standardises(self) -> bool:
        return any(per_channel("mean", self.mean, "rgb")) or set(per_channel("std", self.std, "rgb")) != {1}


class ModelImageOptions(ImageOptions):
    """What a model's own configuration says."""

    crop_rounding: Literal["even", "down"] = "even"
    pad_normalised: bool = False
    processor: Processor | None = None
    unreadable: str = ""
    """Why its configuration does not settle how photos are prepared, if it does not."""
    size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width that it was made for."""
    caveat: str = ""
    """How this differs from the model's own preprocessing, if it does."""
    origin: str = ""
    """Where this was read, such as `preprocessor_config.json`."""

    def is_settled(self, recipe: ImageOptions) -> bool:
        """Whether this and the recipe together say how photos are prepared."""
        return not self.unreadable or None not in (recipe.resize, recipe.mean, recipe.std)

    def require_settled(self, recipe: ImageOptions) -> None:
        if not self.is_settled(recipe):
            raise InputError(
                f"{self.unreadable}. Say how photos are prepared with samples.resize, samples.mean and samples.std "
                "(and scale, crop_fraction, interpolation or channel_order if needed), or give the samples as npz.",
                key=("samples",),
            )

    def figures(self, order: str) -> dict[str, Any]:
        """`mean` and `std` for channels in this order."""
        own = self.channel_order or "rgb"
        step = 1 if order == own else -1
        return {name: per_channel(name, getattr(self, name), own)[::step] for name in ("mean", "std")}
