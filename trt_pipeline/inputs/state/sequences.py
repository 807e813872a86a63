"""Cutting arrays and sound into the steps of a model with state."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.inputs.arrays import fits, require_equal_lengths
from trt_pipeline.inputs.audio.source import AudioSource
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.source import Sample
from trt_pipeline.oracle.api import convert_feed
from trt_pipeline.oracle.files import read_npz
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.shapes import Array, Tensors, TensorSpec, format_shape


@dataclass(frozen=True)
class Sequences:
    samples: Sequence[Sample]
    #: For each input, gives a sequence's values with its steps along axis 0. A single step goes with all the others'.
    columns: Mapping[str, Callable[[int], Array]]

    def steps(self, index: int) -> list[Tensors]:
        """Each is a batch of one."""
        values = {name: column(index) for name, column in self.columns.items()}
        counts = {len(steps) for steps in values.values()}
        if len(counts - {1}) > 1:
            found = ", ".join(f'"{name}" has {len(steps)}' for name, steps in values.items())
            raise InputError(f"the inputs of {self.samples[index].id} have unlike numbers of steps: {found}.")
        return [{name: steps[at % len(steps), ...] for name, steps in values.items()} for at in range(max(counts))]


def open_sequences(inputs: ModelInputs, audio: AudioSource | None, npz: Path | None) -> Sequences:
    signature, arrays = inputs.signature, read_npz(npz) if npz else {}
    columns = {audio.name: _frames(audio)} if audio else {}
    specs = [spec for spec in inputs.specs if spec.name not in {*signature.state, *columns}]
    if len(specs) == 1 and list(arrays) == ["arr_0"]:
        arrays = {specs[0].name: arrays["arr_0"]}
    if given := [name for name in signature.state if name in arrays]:
        raise InputError(
            f"{npz} has the state {quoted(given)}, which starts at zero and is fed by the model. Remove it."
        )
    if missing := [spec.name for spec in specs if spec.name not in arrays]:
        raise InputError(
            f"nothing feeds the input {quoted(missing)}. Give it an array in an npz file, with time on axis 1."
        )
    tables = {
        spec.name: _steps(arrays[spec.name], spec, signature.inputs[spec.name], inputs.options.frame) for spec in specs
    }
    counts = {f'"{name}"': len(table) for name, table in tables.items()} | ({"audio": len(audio)} if audio else {})
    require_equal_lengths(counts)
    samples = audio.clips if audio else [Sample(f"sequence {number}") for number in range(max(counts.values()))]
    return Sequences(samples, columns | {name: _rows(table) for name, table in tables.items()})


def _rows(table: Array) -> Callable[[int], Array]:
    return lambda index: np.asarray(table[index % len(table)])


def _steps(array: Array, spec: TensorSpec, meaning: InputMeaning, frame: int | None) -> Array:
    """`[sequences, steps, ...]`, from an array with time on axis 1."""
    axis, values = meaning.batch_axis, convert_feed(array, spec)
    step = tuple(size for at, size in enumerate(spec.shape) if at != axis)
    if array.ndim < 2 and fits(array.shape, spec.shape):  # a setting, such as a rate
        return values[None, None]
    if step and array.ndim == len(step) + 1 and fits(array.shape[2:], step[1:]):
        values = np.array([_in_frames(one, step[0] if step[0] != -1 else frame or 1) for one in values])
    if values.ndim < 2 or not values.size or not fits(values.shape[2:], step):
        raise InputError(
            f'"{spec.name}" has shape {format_shape(array.shape)}, and the model takes {format_shape(spec.shape)} at '
            "each step. Put the sequences along axis 0, and time along axis 1."
        )
    return values if axis is None else np.expand_dims(values, 2 + axis)


def _in_frames(values: Array, frame: int, context: int = 0) -> Array:
    """Along axis 0. Each starts with the `context` before it, and zeros fill the first and the last."""
    padded = np.pad(values, [(context, -len(values) % frame), *[(0, 0)] * (values.ndim - 1)])
    return np.array([padded[start : start + context + frame] for start in range(0, len(values), frame)])


def _frames(audio: AudioSource) -> Callable[[int], Array]:
    settings, meaning = audio.settings, audio.meanings[audio.name]
    if not (frame := settings.frame):
        raise InputError(
            f'"{audio.name}" takes any length. Set samples.frame to the number of new steps for each call, and '
            "samples.context to the number before them, if the model takes those too."
        )

    def column(index: int) -> Array:
        features = settings.apply(audio.waveform(index), audio.steps(index))
        frames = np.moveaxis(_in_frames(features.T, frame, settings.context), 1, -1)
        return np.expand_dims(frames, tuple(range(1, 2 + len(meaning.shape) - frames.ndim))).astype(meaning.dtype)

    return column
