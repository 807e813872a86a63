"""Finding and reading sound files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.shapes import Array

_ENDINGS = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff")
#: Sound that libsndfile does not read.
_UNREADABLE = (".aac", ".amr", ".m4a", ".webm", ".wma")


def list_clips(path: Path) -> list[Path]:
    """The file itself, or the clips in a folder and below it."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Paths are relative to the recipe.")
    files = _files(path)
    if other := next((file for file in files if file.suffix.lower() in _UNREADABLE), None):
        raise InputError(
            f"cannot read {other}: {other.suffix} is not a format that we read. Convert it to WAV or FLAC."
        )
    if not files:
        raise InputError(f"{path} has no sound files. These endings count: {', '.join(_ENDINGS)}.")
    return files


def holds_clips(path: Path) -> bool:
    return bool(_files(path))


def read_clip(path: Path, rate: int) -> Array:
    """One channel at this rate, from -1 to 1. Several channels are averaged."""
    import soxr

    with _opened(path) as file:
        own_rate, steps = file.samplerate, file.read(dtype="float32", always_2d=True).mean(axis=1)
    if not steps.size or not np.isfinite(steps).all():
        raise InputError(f"{path} is empty or holds NaN. Replace or remove it.")
    return np.asarray(steps if own_rate == rate else soxr.resample(steps, own_rate, rate))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            yield file
    except (OSError, soundfile.SoundFileError) as error:
        reason = getattr(error, "error_string", error)
        raise InputError(f"cannot read the sound in {path} ({reason}). Replace or remove it.") from error


def _files(path: Path) -> list[Path]:
    """Hidden ones, such as macOS's `._a.wav`, do not count."""
    below = (file for file in path.rglob("*") if not any(part[0] == "." for part in file.relative_to(path).parts))
    found = below if path.is_dir() else [path]
    return sorted(file for file in found if file.suffix.lower() in (*_ENDINGS, *_UNREADABLE) and not file.is_dir())
