"""Samples from image files."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trt_pipeline.inputs.image import Placement, Preprocessing
from trt_pipeline.inputs.image.files import PixelRange, read_image, require_full_depth
from trt_pipeline.inputs.source import Batch, Sample, Source
from trt_pipeline.shapes import Array, Profile, Shape, TensorSpec
from trt_pipeline.text import printable


@dataclass(frozen=True)
class ImageSource(Source):
    """Each file is read when a batch needs it, and goes to every input in `preprocessing`."""

    paths: Sequence[Path]
    preprocessing: Mapping[str, Preprocessing]
    specs: Sequence[TensorSpec]
    #: Ids and labels are relative to this. Without it, an id is the path as given.
    root: Path | None = None
    #: Whether an image that comes again in a batch is mirrored or zoomed, so that no two rows are equal.
    vary_repeats: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.root and self._pixel_range is None:  # a whole data set, where a single photo may just be dark
            require_full_depth(self.paths)

    @property
    def _pixel_range(self) -> PixelRange | None:
        return next((plan.pixel_range for plan in self.preprocessing.values()), None)

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def inputs(self) -> list[str]:
        return list(self.preprocessing)

    def sample(self, index: int) -> Sample:
        path = self.paths[index]
        if self.root is None:
            return Sample(printable(str(path)), path=path)
        below = path.relative_to(self.root)
        return Sample(printable(below.as_posix()), printable(below.parts[0]) if len(below.parts) > 1 else None, path)

    def rows(self, shapes: Mapping[str, Shape]) -> int:
        """A clip takes an image for each of its frames."""
        return max(math.prod(shapes[name][:-3]) for name in self.inputs) or 1

    def shapes_for(self, indices: Sequence[int], profile: Profile) -> dict[str, Shape]:
        shapes = super().shapes_for(indices, profile)
        return {name: shape if len(shape) == 4 else profile[name].opt for name, shape in shapes.items()}

    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        feeds = {spec.name: np.empty(shapes[spec.name], spec.dtype) for spec in self.specs if spec.name in self.inputs}
        samples, seen = [], Counter[int]()
        for row in range(self.rows(shapes)):
            index = indices[row % len(indices)]
            image = _vary(read_image(self.paths[index], self._pixel_range), seen[index] if self.vary_repeats else 0)
            seen[index] += 1
            placements = [_fill(feeds[name], row, image, plan) for name, plan in self.preprocessing.items()]
            samples.append(replace(self.sample(index), placement=placements[0]))
        return Batch(samples, feeds)


def _fill(batch: Array, row: int, image: Image.Image, plan: Preprocessing) -> Placement | None:
    if not batch.size or row >= math.prod(batch.shape[:-3]):
        return None
    values, placement = plan.apply(image, batch.shape)
    batch.reshape(-1, *values.shape)[row] = np.rint(values).clip(0, 255) if batch.dtype == np.uint8 else values
    return plan.for_outputs(placement)


def _vary(image: Image.Image, variation: int) -> Image.Image:
    """A mirrored or closer view. 0 is the image itself."""
    if zoom := variation // 2:
        margin = 0.25 * zoom / (zoom + 5)
        image = image.resize(
            image.size,
            Image.Resampling.BILINEAR,
            box=(image.width * margin, image.height * margin, image.width * (1 - margin), image.height * (1 - margin)),
        )
    return ImageOps.mirror(image) if variation % 2 else image
