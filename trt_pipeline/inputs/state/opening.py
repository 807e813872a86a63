"""The one source of a model with state."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.audio.source import AudioSource
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.registry import FILE_KINDS
from trt_pipeline.inputs.source import Sample
from trt_pipeline.inputs.state.decoder import Decoder, DecoderSource
from trt_pipeline.inputs.state.sequences import open_sequences
from trt_pipeline.inputs.state.steps import StepSource
from trt_pipeline.inputs.text.source import TextSource
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import Tensors


def open_stateful(
    inputs: ModelInputs, files: Mapping[str, Sequence[Sample]], npz: Path | None, model: Model | None
) -> StepSource | DecoderSource:
    """`model` gives the states of single steps. Whole sequences need none."""

    @functools.cache
    def session() -> Session:
        assert model
        return Session(model)

    def run(feeds: Tensors) -> Tensors:
        return session().run(feeds)

    sources = [FILE_KINDS[key].open(inputs, samples) for key, samples in files.items()]
    first, others = next(iter(sources), None), sources[1:]
    if isinstance(first, TextSource) and not (others or npz) and (decoder := Decoder.of(inputs.signature)):
        return DecoderSource(first, decoder, run)
    if others or not (first is None or isinstance(first, AudioSource)):
        raise InputError(
            "a model with state takes sequences: sound, or an npz file with time on axis 1. It takes text if it has "
            f"only tokens beside a cache that grows, and this one has {inputs}.",
            key=("samples",),
        )
    return StepSource(open_sequences(inputs, first, npz), inputs.signature, run)
