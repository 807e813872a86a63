"""Samples from sound files."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.audio.files import read_clip
from trt_pipeline.inputs.audio.settings import AudioSettings
from trt_pipeline.inputs.source import Batch, Sample, Source
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.shapes import Array, Profile, Shape

#: A first profile goes down to this, since padding a short clip changes what a model without a mask hears.
_SHORTEST_SECONDS = 0.5


@dataclass(frozen=True)
class AudioSource(Source):
    clips: Sequence[Sample]
    name: str
    settings: AudioSettings
    meanings: Mapping[str, InputMeaning]
    #: By the clip's number. Only decoding shows how long an MP3 is.
    _steps: dict[int, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def inputs(self) -> list[str]:
        return [self.name, *filter(None, [self.settings.mask])]

    def sample(self, index: int) -> Sample:
        return self.clips[index]

    def rows(self, shapes: Mapping[str, Shape]) -> int:
        return max(math.prod(shapes[self.name][: -2 if self.settings.log_mel else -1]), 1)

    def shapes_for(self, indices: Sequence[int], profile: Profile) -> dict[str, Shape]:
        steps = max(profile[self.name].min[-1], *map(self.steps, indices))
        return {name: (*shape[:-1], steps) for name, shape in super().shapes_for(indices, profile).items()}

    def alike(self, indices: Sequence[int], profile: Profile) -> int:
        """A clip is padded only as far as the profile demands, so that its answer does not depend on its neighbours."""
        lengths = [max(self.steps(index), profile[self.name].min[-1]) for index in indices]
        return next((at for at, length in enumerate(lengths) if length != lengths[0]), len(lengths))

    def why_too_large(self, index: int, profiles: Sequence[Profile]) -> str:
        most = max(profile[self.name].max[-1] for profile in profiles)
        return self._too_long(index, most) if self.steps(index) > most else ""

    def size_ranges(self) -> dict[str, tuple[int, int, int]]:
        lengths, second = list(map(self.steps, range(len(self)))), self._steps_a_second
        low = min(*lengths, round(_SHORTEST_SECONDS * second))
        sizes = low, statistics.median_low(lengths), round(math.ceil(max(lengths) / second) * second)
        return {axis: sizes for name in self.inputs if (axis := self.meanings[name].axes[-1])}

    @property
    def can_pad(self) -> bool:
        is_measured = any(meaning.source == self.name for meaning in self.meanings.values())
        return bool(self.settings.mask) or is_measured or self.meanings[self.name].shape[-1] != -1

    def require_readable(self) -> None:
        """A model of one length would otherwise be checked on the beginnings of clips that it cannot take."""
        if (most := self.meanings[self.name].shape[-1]) != -1:
            for index in range(len(self)):
                if self.steps(index) > most:
                    raise InputError(self._too_long(index, most))

    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        shape, chosen = shapes[self.name], [indices[row % len(indices)] for row in range(self.rows(shapes))]
        values = np.reshape([self.settings.apply(self.waveform(index), shape[-1]) for index in chosen], shape)
        lengths = np.minimum([self.steps(index) for index in chosen], shape[-1])
        feeds = {self.name: values.astype(self.meanings[self.name].dtype)}
        if mask := self.settings.mask:
            feeds[mask] = (np.arange(shapes[mask][-1]) < lengths[:, None]).astype(self.meanings[mask].dtype)
        return Batch([replace(self.clips[i], tokens=range(n)) for i, n in zip(chosen, lengths, strict=True)], feeds)

    def waveform(self, index: int) -> Array:
        path = self.clips[index].path
        assert path
        clip = read_clip(path, self.settings.sample_rate)
        self._steps[index] = math.ceil(len(clip) / self.settings.hop)
        return clip

    def steps(self, index: int) -> int:
        """A clip's length along the input's last axis."""
        if index not in self._steps:
            self.waveform(index)
        return self._steps[index]

    def _too_long(self, index: int, most: int) -> str:
        remedy = ", or widen profiles in the recipe" if self.meanings[self.name].shape[-1] == -1 else ""
        return (
            f"{self.clips[index].id} is {self.steps(index) / self._steps_a_second:.6g} s long, and the engine takes at "
            f"most {most / self._steps_a_second:.6g} s ({most:,} steps). Cut it into pieces{remedy}."
        )

    @property
    def _steps_a_second(self) -> float:
        return self.settings.sample_rate / self.settings.hop
