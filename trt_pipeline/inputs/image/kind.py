"""Images as a kind of input."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.clips import ClipSource
from trt_pipeline.inputs.image.data_yaml import is_data_yaml
from trt_pipeline.inputs.image.files import holds_images, list_images
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.inputs.image.source import ImageSource
from trt_pipeline.inputs.kind import FileKind, ModelInputs
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.source import Sample, Source, file_samples, named_samples


def _read(path: Path, options: SampleOptions, complete: bool) -> list[Sample]:
    if not complete:
        return file_samples(list_images(path), path)
    return named_samples(list_images(path, complete=True) if path.is_dir() or is_data_yaml(path) else [path])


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
    source = ImageSource(photos, images, meanings)
    # Loose photos among a recipe's samples are no clips, but can still fill a batch for the check.
    takes_clips = all(len(meanings[name].shape) == 5 for name in images)
    return ClipSource.of(source, meanings) if takes_clips and Path(photos[0].id).parts[1:] else source


KIND = FileKind("images", "a folder of images", holds_images, _read, _open, list_images)
