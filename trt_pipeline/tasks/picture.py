"""A picture made from a photo: an upscaled or cleaned one, a depth map or a matte."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image
from pydantic import JsonValue

from trt_pipeline.inputs.image.files import read_image, read_levels
from trt_pipeline.oracle.metrics import finite
from trt_pipeline.records.placement import Placement, Size
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors, format_shape
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.maps import on_photo, whole, without_padding
from trt_pipeline.tasks.scoring import Scorer, SummingScorer, Truth, require_same_aspect
from trt_pipeline.tasks.task import Measure
from trt_pipeline.tasks.tensor import Tensor

#: A seam or a ruined border hardly shows in the error of a whole picture, so squares of this side are measured too.
_PATCH = 8
#: The worst of thousands of patches may have this many times the error of the whole.
_PATCH_FACTOR = 10
#: Equal pictures score this, and not infinity.
_HIGHEST_PSNR = 100


class PictureSettings(Record):
    channel_axis: int | None
    """1 or 3, or None for a single plane without one."""
    black: list[float] | None = None
    white: list[float] | None = None
    """The values that stand for black and white in each channel. None for a quantity such as depth."""
    bgr: bool = False


class Picture(Tensor):
    kind = "picture"
    measures = Tensor.measures | {"patch": Measure("worst patch's error")}

    @cached_property
    def _settings(self) -> PictureSettings:
        return PictureSettings.model_validate(self.found.settings)

    @property
    def files(self) -> tuple[str, ...]:
        return (".png",) if self._settings.white else (".png", ".npy")

    def measure(self, expected: Array, actual: Array) -> dict[str, float]:
        patch = {"patch": _worst_patch(self._planes(expected), self._planes(actual))} if expected.size else {}
        return super().measure(expected, actual) | patch

    def implied_limits(self, relative: float) -> dict[str, float]:
        return super().implied_limits(relative) | {"patch": _PATCH_FACTOR * relative}

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        settings, planes = self._settings, self._planes(outputs[self.name]).astype(np.float32)
        if settings.black and settings.white:
            black, white = (np.reshape(levels, (-1, 1, 1)) for levels in (settings.black, settings.white))
            planes = ((planes - black) / (white - black)).astype(np.float32)
        return [_Made(one[::-1] if settings.bgr else one, bool(settings.white)) for one in planes]

    def scorer(self, names: ClassNames) -> Scorer:
        return _Psnr(fitted=not self._settings.white)

    def _planes(self, values: Array) -> Array:
        """`[B,C,H,W]`."""
        axis = self._settings.channel_axis
        return values[:, None] if axis is None else np.moveaxis(values, axis, 1)


def _worst_patch(expected: Array, actual: Array) -> float:
    """Its root mean square error, over the root mean square of the patch or of the batch, whichever is larger."""

    def mean_squares(planes: Array) -> Array:
        squares = np.square(planes, dtype=np.float64).mean(axis=1)
        for axis in (1, 2):
            starts = np.arange(0, squares.shape[axis], _PATCH)
            sides = np.diff(starts, append=squares.shape[axis])
            squares = np.add.reduceat(squares, starts, axis) / (sides[:, None] if axis == 1 else sides)
        return np.asarray(squares)

    wanted, got = (finite(side.astype(np.float32)) for side in (expected, actual))
    sizes = mean_squares(wanted)
    return math.sqrt((mean_squares(got - wanted) / np.maximum(sizes, sizes.mean() or 1)).max())


@dataclass(frozen=True)
class _Made(Answer):
    #: `[C,H,W]`.
    planes: Array
    #: Whether they run from 0 for black to 1 for white.
    are_levels: bool
    placement: Placement | None = None

    def placed(self, placement: Placement) -> _Made:
        return replace(self, placement=placement)

    @cached_property
    def size(self) -> Size:
        """That of the photo. An enlargement keeps its own pixels, in the photo's aspect."""
        left, top, right, bottom = without_padding(self._placement, self._own_size)
        width, height = self._placement.original
        zoom = min((right - left) / width, (bottom - top) / height)
        is_enlarged = self._own_size[0] > self._placement.canvas[0]
        return (max(round(width * zoom), 1), max(round(height * zoom), 1)) if is_enlarged else (width, height)

    def at(self, size: Size) -> Array:
        """`[H,W,C]`, laid over the photo."""
        return np.dstack([on_photo(plane, self._placement, size, 0) for plane in self.planes])

    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        return {"picture": list(self._shape)}

    def lines(self, names: ClassNames) -> list[str]:
        return [f"picture {format_shape(self._shape)}, from {self.planes.min():.4g} to {self.planes.max():.4g}"]

    def paint(self, picture: Image.Image, zoom: float) -> None:
        picture.paste(self._image(picture.size))

    def files(self) -> Iterator[Image.Image | Array]:
        yield self._image(self.size)
        if not self.are_levels:  # the PNG has stretched them
            yield self.at(self.size).reshape(self._shape)

    def change(self, other: Answer) -> float:
        assert isinstance(other, _Made)
        return float(np.linalg.norm(self.planes - other.planes) / (np.linalg.norm(self.planes) or 1))

    @property
    def _own_size(self) -> Size:
        return self.planes.shape[2], self.planes.shape[1]

    @property
    def _placement(self) -> Placement:
        return self.placement or whole(self._own_size)

    @property
    def _shape(self) -> tuple[int, ...]:
        return (*self.size[::-1], len(self.planes)) if len(self.planes) > 1 else self.size[::-1]

    def _image(self, size: Size) -> Image.Image:
        values = np.nan_to_num(self.at(size))
        levels = values if self.are_levels else (values - values.min()) / (np.ptp(values) or 1)
        pixels = np.rint(levels.clip(0, 1) * 255).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if len(self.planes) == 1 else pixels)


class _Psnr(SummingScorer):
    """The mean over the photos, in all channels and at the size of each target."""

    main = "psnr"

    def __init__(self, *, fitted: bool) -> None:
        super().__init__()
        self._fitted = fitted

    def count(self, truth: Truth, answer: Answer) -> Array:
        assert isinstance(answer, _Made) and truth.file
        is_grey = len(answer.planes) == 1
        wanted = np.atleast_3d(read_levels(truth.file) if is_grey else np.asarray(read_image(truth.file)) / 255)
        size = wanted.shape[1], wanted.shape[0]
        require_same_aspect(truth.file, size, answer.size)
        got = np.nan_to_num(answer.at(size)[..., : wanted.shape[2]])
        if self._fitted:
            wanted = wanted / (np.ptp(wanted) or 1)
            basis = np.stack([got.ravel(), np.ones(got.size)], axis=1)
            got = (basis @ np.linalg.lstsq(basis, wanted.ravel(), rcond=None)[0]).reshape(wanted.shape)
        error = np.mean((wanted - (got if self._fitted else got.clip(0, 1))) ** 2)
        return np.array([min(-10 * math.log10(error or 1e-30), _HIGHEST_PSNR), 1])

    def of_totals(self, totals: Array) -> dict[str, float]:
        return {"psnr": float(totals[0] / totals[1])}

    def notes(self) -> list[str]:
        if not self._fitted:
            return []
        return ["the output is not in grey levels, so it was scaled and shifted to fit each target."]


KIND = Picture
