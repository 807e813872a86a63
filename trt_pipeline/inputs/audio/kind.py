"""Sound as a kind of input."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.audio.files import holds_clips, list_clips
from trt_pipeline.inputs.audio.settings import audio_settings
from trt_pipeline.inputs.audio.source import AudioSource
from trt_pipeline.inputs.kind import FileKind, ModelInputs
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.source import Sample, Source, file_samples, named_samples


def _read(path: Path, options: SampleOptions, complete: bool) -> list[Sample]:
    clips = list_clips(path)
    return named_samples(clips) if complete else file_samples(clips, path)


def _open(inputs: ModelInputs, clips: Sequence[Sample]) -> Source:
    if not (found := audio_settings(inputs.signature)):
        raise InputError(
            f"no input takes sound: the model has {inputs}. Name the one that takes a waveform under samples.kinds, "
            "as in {x: audio}, or give its inputs as npz."
        )
    name, settings = next(iter(found.items()))
    return AudioSource(clips, name, settings, inputs.signature.inputs)


KIND = FileKind("audio", "a folder of sound files", holds_clips, _read, _open, list_clips)
