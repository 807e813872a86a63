"""Samples from image files."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image import Placement, Preprocessing
from trt_pipeline.inputs.image.files import PixelRange, image_size, read_image, require_full_depth
from trt_pipeline.inputs.image.plan import line_width
from trt_pipeline.inputs.image.settings import ImageSettings
from trt_pipeline.inputs.source import Batch, Sample, Source
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.shapes import Array, Profile, Shape

#: A first profile takes lines of this many times the usual width.
_LONGEST_LINE = 4


@dataclass(frozen=True)
class ImageSource(Source):
    """Each file is read when a batch needs it, and goes to every input in `settings`."""

    photos: Sequence[Sample]
    settings: Mapping[str, ImageSettings]
    meanings: Mapping[str, InputMeaning]

    varies_repeats = True

    def __len__(self) -> int:
        return len(self.photos)

    @property
    def inputs(self) -> list[str]:
        return list(self.settings)

    def sample(self, index: int) -> Sample:
        return self.photos[index]

    def rows(self, shapes: Mapping[str, Shape]) -> int:
        """A clip takes an image for each of its frames."""
        frames = (
            math.prod(shapes[name]) // max(one.channels * math.prod(one.size(shapes[name])), 1)
            for name, one in self.settings.items()
        )
        return max(frames) or 1

    def shapes_for(self, indices: Sequence[int], profile: Profile) -> dict[str, Shape]:
        if clip := next((name for name in self.inputs if len(profile[name].opt) > 4), None):
            raise InputError(f'"{clip}" takes clips, and not single images. Give each sample a folder of its own.')
        size, batched = self._own_size(indices[0], profile), super().shapes_for(indices, profile)
        return {
            name: settings.shape(batched[name] if len(batched[name]) == 4 else profile[name].opt, size)
            for name, settings in self.settings.items()
        }

    def resizes(self, index: int, profile: Profile) -> bool:
        return self._own_size(index, profile) is None

    def alike(self, indices: Sequence[int], profile: Profile) -> int:
        _, first_run = next(itertools.groupby(indices, lambda index: self._own_size(index, profile)))
        return len(list(first_run))

    def size_ranges(self) -> dict[str, tuple[int, int, int]]:
        """Lines of text have the height that the model was made for, and are padded to at least its width."""
        name, settings = next(iter(self.settings.items()))
        if not (self._takes_lines and settings.config.size):
            return {}
        fixed, (height, width) = settings.size(self.meanings[name].shape)[0], settings.config.size
        height = height if fixed == -1 else fixed
        widest = max(line_width(image_size(self._path(index)), height) for index in range(len(self)))
        ranges = (height, height, height), (width, width, max(widest, _LONGEST_LINE * width))
        axes = (self.meanings[name].axes[axis] for axis in settings.side_axes)
        return {axis: sizes for axis, sizes in zip(axes, ranges, strict=True) if axis}

    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        feeds = {name: np.empty(shapes[name], self.meanings[name].dtype) for name in self.settings}
        plans = {name: one.preprocessing for name, one in self.settings.items() if one.preprocessing}
        samples, seen = [], Counter[int]()
        for row in range(self.rows(shapes)):
            index = indices[row % len(indices)]
            image = _vary(read_image(self._path(index), self._pixel_range), seen[index])
            seen[index] += 1
            placements = [
                _fill(self.settings[name].by_frame(feeds[name]), row, image, plan) for name, plan in plans.items()
            ]
            samples.append(replace(self.photos[index], placement=placements[0]))
        return Batch(samples, feeds)

    def require_readable(self) -> None:
        if self._pixel_range is None:  # a single photo may just be dark
            require_full_depth(map(self._path, range(len(self))))

    def warnings(self) -> list[str]:
        return list({str(one.expects["caveat"]) for one in self.settings.values() if "caveat" in one.expects})

    @property
    def _pixel_range(self) -> PixelRange | None:
        return next(one.preprocessing.pixel_range for one in self.settings.values() if one.preprocessing)

    @property
    def _takes_lines(self) -> bool:
        return any(one.preprocessing and one.preprocessing.resize == "line" for one in self.settings.values())

    def _path(self, index: int) -> Path:
        path = self.photos[index].path
        assert path
        return path

    def _own_size(self, index: int, profile: Profile) -> tuple[int, int] | None:
        """The photo's height and width, if every input takes it as it is. For a line of text, those of its aspect."""
        name, settings = next(iter(self.settings.items()))
        if self._takes_lines and settings.size(self.meanings[name].shape)[1] == -1:
            height, width = settings.size(profile[name].opt)
            return height, max(line_width(image_size(self._path(index)), height), width)
        if not all(settings.stride for settings in self.settings.values()):
            return None
        size = image_size(self._path(index))[::-1]
        for name, settings in self.settings.items():
            admitted = profile[name].admits(settings.shape(profile[name].opt, size))
            if not admitted or any(side % (settings.stride or 1) for side in size):
                return None
        return size


def _fill(batch: Array, row: int, image: Image.Image, plan: Preprocessing) -> Placement | None:
    if not batch.size or row >= math.prod(batch.shape[:-3]):
        return None
    values, placement = plan.apply(image, batch.shape)
    batch[np.unravel_index(row, batch.shape[:-3])] = np.rint(values).clip(0, 255) if batch.dtype == np.uint8 else values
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
