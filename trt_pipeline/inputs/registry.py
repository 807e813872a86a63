"""The kinds of input. An npz file is none of them: its arrays feed inputs of any kind."""

from __future__ import annotations

from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.inputs import image_size, lengths
from trt_pipeline.inputs.audio import kind as audio
from trt_pipeline.inputs.image import kind as image
from trt_pipeline.inputs.kind import DerivedKind, FileKind
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.text import kind as text

FILE_KINDS: dict[str, FileKind] = {kind.key: kind for kind in (audio.KIND, image.KIND, text.KIND)}
DERIVED_KINDS: dict[str, DerivedKind] = {kind.name: kind for kind in (image_size.KIND, lengths.KIND)}


def named_files(options: SampleOptions) -> dict[str, Path]:
    """The files and folders that the recipe names, but for its npz, by their keys."""
    return {key: path for key in FILE_KINDS if (path := getattr(options, key))}


def names_samples(options: SampleOptions) -> bool:
    """Whether the recipe has real samples, of any kind."""
    return bool(named_files(options) or options.npz)


def samples_key(path: Path) -> str:
    """The key under `samples` for a file or a folder, by what it holds."""
    if key := next((key for key, kind in FILE_KINDS.items() if kind.matches(path)), None):
        return key
    if not path.is_dir():
        return "npz"
    endings = sorted({file.suffix.lower() for file in path.iterdir() if file.is_file()} - {""})
    holds = f"holds {', '.join(endings[:4])} files, which cannot be read as samples" if endings else "has no samples"
    known = ", ".join(kind.description for kind in FILE_KINDS.values())
    raise InputError(f"{path} {holds}. Name {known} or an npz file with the model's inputs.")
