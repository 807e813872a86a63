"""What a signature holds about an input of the kind `audio`, and how a clip becomes that input."""

from __future__ import annotations

import numpy as np

from trt_pipeline.inputs.audio.log_mel import LogMel
from trt_pipeline.records.signature import Signature
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array

AUDIO = "audio"
#: As in transformers' Wav2Vec2FeatureExtractor.
_LEAST_VARIANCE = 1e-7


class AudioSettings(Record):
    """Time is the input's last axis."""

    sample_rate: int
    normalize: bool = False
    """Each clip is shifted and scaled to a mean of 0 and a variance of 1."""
    log_mel: LogMel | None = None
    """Absent if the model takes the waveform."""
    mask: str | None = None
    """The input that takes 1 for each step of a clip, and 0 for its padding."""
    frame: int | None = None
    """For a model with state, how many new steps each call takes."""
    context: int = 0
    """How many steps from before those come first. At the start they are silence."""

    @property
    def hop(self) -> int:
        """How many steps of the waveform make one of the input."""
        return self.log_mel.hop if self.log_mel else 1

    def apply(self, clip: Array, steps: int) -> Array:
        """The input for one clip, with silence after it up to this many steps."""
        clip = clip[: steps * self.hop]
        if self.normalize and clip.size:
            clip = (clip - clip.mean()) / np.sqrt(clip.var() + _LEAST_VARIANCE)
        clip = np.pad(clip, (0, steps * self.hop - len(clip)))
        return self.log_mel.of(clip, self.sample_rate) if self.log_mel else clip


class AudioConfig(Record):
    """What a model's feature extractor says, as its metadata keeps that."""

    settings: AudioSettings | None = None
    unreadable: str = ""
    """Why there are no settings."""


def audio_settings(signature: Signature) -> dict[str, AudioSettings]:
    found = {name: meaning for name, meaning in signature.inputs.items() if meaning.kind == AUDIO}
    return {name: AudioSettings.model_validate(meaning.settings) for name, meaning in found.items()}
