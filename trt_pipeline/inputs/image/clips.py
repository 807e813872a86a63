"""Samples of several images each, from a folder for each: the cameras of a rig, or the frames of a video."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np

from trt_pipeline.inputs.image.settings import ImageSettings
from trt_pipeline.inputs.image.source import ImageSource
from trt_pipeline.inputs.source import Batch, Sample, Source
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.shapes import Profile, Shape


@dataclass(frozen=True)
class ClipSource(Source):
    frames: ImageSource
    #: For each sample, the numbers of its images in `frames`.
    clips: Sequence[Sequence[int]]
    meanings: Mapping[str, InputMeaning]

    @classmethod
    def of(cls, frames: ImageSource, meanings: Mapping[str, InputMeaning]) -> ClipSource:
        """A folder's images are in the order of their names, with `frame2` before `frame10`."""
        folders: dict[PurePath, list[int]] = {}
        for number in sorted(range(len(frames)), key=lambda number: _natural(frames.sample(number).id)):
            folders.setdefault(PurePath(frames.sample(number).id).parent, []).append(number)
        return cls(frames, list(folders.values()), meanings)

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def inputs(self) -> list[str]:
        return self.frames.inputs

    def sample(self, index: int) -> Sample:
        first = self.frames.sample(self.clips[index][0])
        return replace(first, id=Path(first.id).parent.as_posix())

    def shapes_for(self, indices: Sequence[int], profile: Profile) -> dict[str, Shape]:
        shapes = {name: list(shape) for name, shape in super().shapes_for(indices, profile).items()}
        for name, settings in self.frames.settings.items():
            shapes[name][settings.frame_axis] = len(self.clips[indices[0]])
        return {name: tuple(shape) for name, shape in shapes.items()}

    def alike(self, indices: Sequence[int], profile: Profile) -> int:
        counts = [len(self.clips[index]) for index in indices]
        return next((at for at, count in enumerate(counts) if count != counts[0]), len(counts))

    def why_too_large(self, index: int, profiles: Sequence[Profile]) -> str:
        name, settings = self._first
        ranges = {(one[name].min[settings.frame_axis], one[name].max[settings.frame_axis]) for one in profiles}
        if any(low <= len(self.clips[index]) <= high for low, high in ranges):
            return ""
        wanted = " or ".join(str(low) if low == high else f"{low} to {high}" for low, high in sorted(ranges))
        return (
            f"{self.sample(index).id} has {len(self.clips[index])} images, and the engine takes {wanted} to a sample. "
            "Give each sample a folder with that many."
        )

    def size_ranges(self) -> dict[str, tuple[int, int, int]]:
        (name, settings), counts = self._first, sorted(map(len, self.clips))
        axis = self.meanings[name].axes[settings.frame_axis]
        return {axis: (counts[0], counts[len(counts) // 2], counts[-1])} if axis else {}

    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        name, settings = self._first
        count, chosen = shapes[name][settings.frame_axis], np.resize(indices, self.rows(shapes)).tolist()
        numbers = [number for index in chosen for number in np.resize(self.clips[index], count).tolist()]
        batch = self.frames.read(numbers, shapes)
        firsts = zip(chosen, batch.samples[::count], strict=False)
        return Batch([replace(self.sample(index), placement=first.placement) for index, first in firsts], batch.feeds)

    def require_readable(self) -> None:
        self.frames.require_readable()

    @property
    def _first(self) -> tuple[str, ImageSettings]:
        return next(iter(self.frames.settings.items()))


def _natural(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
