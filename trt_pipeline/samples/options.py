"""The recipe's `samples` section."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from trt_pipeline.schema import AnyCase, Options, RecipePath


def _per_channel(imagenet: list[float]) -> BeforeValidator:
    def expand(value: Any) -> Any:
        if isinstance(value, str) and value.lower() == "imagenet":
            return imagenet
        return value if isinstance(value, list | tuple) else [value]

    return BeforeValidator(expand, json_schema_input_type=list[float] | float | Literal["imagenet"])


class SampleOptions(Options):
    images: RecipePath | None = None
    """A folder of images, for every input that has the shape of one."""
    npz: RecipePath | None = None
    """One array for each input, with samples along axis 0. Beside `images`, it feeds the other inputs."""
    limit: PositiveInt = 256
    """How many samples to use at most, spread evenly over those given."""
    seed: NonNegativeInt = 0
    """Seeds the inputs that have no samples."""
    resize: Annotated[Literal["letterbox", "stretch", "crop"], AnyCase] = "letterbox"
    """How an image is fitted to the input."""
    pad_value: Annotated[int, Field(ge=0, le=255)] = 114
    """The grey around a letterboxed image."""
    channel_order: Annotated[Literal["rgb", "bgr"], AnyCase] | None = None
    """By default `rgb`, or what `normalize_input` was told."""
    scale: PositiveFloat | None = None
    """Multiplies pixels. By default 1/255, or 1 for a `uint8` input and after `normalize_input`."""
    mean: Annotated[list[float], _per_channel([0.485, 0.456, 0.406])] = [0.0]
    """Subtracted after scaling: one number, one for each channel, or `imagenet`."""
    std: Annotated[list[PositiveFloat], _per_channel([0.229, 0.224, 0.225])] = [1.0]
    """Divides the result, likewise."""
