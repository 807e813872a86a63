"""Turning photos, sentences or arrays into a finished graph's inputs, as its samples were."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.arrays import load_arrays
from trt_pipeline.inputs.image import Preprocessing
from trt_pipeline.inputs.image.options import ImageOptions
from trt_pipeline.inputs.image.source import ImageSource
from trt_pipeline.inputs.source import Sample, Source
from trt_pipeline.inputs.text.source import TextSource, Tokenizer
from trt_pipeline.shapes import Profile, TensorSpec


@dataclass(frozen=True)
class Feeder:
    inputs: Sequence[TensorSpec]
    profile: Profile
    preprocessing: Mapping[str, Preprocessing]
    tokenizer: Tokenizer | None
    #: What the recipe does to the samples in an npz.
    array_options: ImageOptions

    def photos(self, paths: Sequence[Path], root: Path | None = None) -> Source:
        if not self.preprocessing:
            raise InputError(f"no input takes images: the model has {self._described}.")
        if clip := next(
            (spec for spec in self.inputs if spec.name in self.preprocessing and len(spec.shape) != 4), None
        ):
            raise InputError(f"{clip} is not a batch of single images. Give its inputs as npz.")
        return ImageSource(paths, self.preprocessing, self.inputs, root)

    def sentences(self, sentences: Sequence[Sample]) -> Source:
        if self.tokenizer is None:
            raise InputError(
                f"the model takes {self._described}, and has no tokenizer. Name one with samples.tokenizer."
            )
        return TextSource(sentences, self.tokenizer, self.inputs)

    def arrays(self, path: Path) -> Source:
        return load_arrays(path, self.inputs, self.preprocessing, self.array_options)

    @property
    def _described(self) -> str:
        return ", ".join(map(str, self.inputs))
