"""Images as a kind of input."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.files import holds_images, list_images
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.inputs.image.source import ImageSource
from trt_pipeline.inputs.kind import FileKind, ModelInputs
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.source import Sample, Source
from trt_pipeline.text import printable


def photo_samples(paths: Sequence[Path], root: Path) -> list[Sample]:
    """The photos of a data set. An id is the path below `root`, and a label the first folder in that."""
    return [
        Sample(printable(below.as_posix()), printable(below.parts[0]) if len(below.parts) > 1 else None, root / below)
        for below in (path.relative_to(root) for path in paths)
    ]


def _read(path: Path, options: SampleOptions, complete: bool) -> list[Sample]:
    if not complete:
        return photo_samples(list_images(path), path)
    photos = list_images(path, complete=True) if path.is_dir() else [path]
    return [Sample(printable(str(photo)), path=photo) for photo in photos]


def _open(inputs: ModelInputs, photos: Sequence[Sample]) -> Source:
    images, meanings = image_settings(inputs.signature), inputs.signature.inputs
    if not images:
        reasons = "".join(f' For "{name}", {one.because}.' for name, one in meanings.items() if len(one.shape) > 3)
        raise InputError(
            f"no input takes images: the model has {inputs}.{reasons} Give its inputs as npz, "
            "or name the image under samples.kinds and its scale, mean and std under samples."
        )
    for name, settings in images.items():
        if settings.preprocessing is None:
            settings.config.require_settled(inputs.options)
            raise InputError(
                f'it is not known how a photo becomes "{name}": {meanings[name].because}. Give photos as the '
                "recipe's samples, with the scale, mean, std and channel_order that the model was trained with.",
                key=("samples",),
            )
    return ImageSource(photos, images, {name: meanings[name].dtype for name in images})


KIND = FileKind("images", "a folder of images", holds_images, _read, _open)
