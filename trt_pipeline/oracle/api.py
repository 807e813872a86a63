"""The oracle for scripts and notebooks: what a model's outputs and inner tensors should be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import ArrayLike

from trt_pipeline.errors import InputError, quoted, suggest
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.lookups import holds_sequence, specs
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import Array, TensorSpec, format_shape


@dataclass(frozen=True)
class Normalization:
    """`(x * scale - mean) / std`, where `mean` and `std` are one number or one for each channel."""

    scale: float = 1.0
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    channel_axis: int = 1

    def __post_init__(self) -> None:
        if not all(np.isfinite(value).all() for value in (self.scale, self.mean, self.std)) or not np.all(self.std):
            raise InputError("scale, mean and std must be finite, and std must not be zero.")

    def __call__(self, values: Array) -> Array:
        mean, std = (self._along_channels(figures, values) for figures in (self.mean, self.std))
        return np.asarray((values.astype(np.float32) * np.float32(self.scale) - mean) / std)

    def _along_channels(self, figures: float | Sequence[float], values: Array) -> Array:
        array = np.asarray(figures, np.float32)
        if array.size == 1:
            return array.reshape(())
        if not -values.ndim <= self.channel_axis < values.ndim or values.shape[self.channel_axis] != array.size:
            raise InputError(
                f"mean and std are for {array.size} channels, which axis {self.channel_axis} of "
                f"{format_shape(values.shape)} does not have. Set the channel axis."
            )
        return array.reshape(-1, *[1] * (values.ndim - self.channel_axis % values.ndim - 1))


class Oracle:
    """Runs an ONNX file on the CPU, with true FP16 and BF16 rounding. The file is only ever read.

    `outputs` picks some of the model's outputs: all by default, none if empty. `taps` adds inner tensors, as
    names or as a mapping from aliases to names. At a fixed number of `threads`, results are bit-identical.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        outputs: Sequence[str] | None = None,
        taps: Sequence[str] | Mapping[str, str] = (),
        normalize: Normalization | Mapping[str, Normalization] | None = None,
        threads: int | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}.")
        model = load_model(Path(path))
        self._tensors = _choose_tensors(model, outputs, taps)
        self._session = Session(model, list(self._tensors.values()), threads=threads)
        self._shaped = {tensor.name for tensor in model.graph.inputs if tensor.shape is not None}
        self._normalize = _choose_inputs(specs(model.graph.inputs), normalize)
        #: The inputs that the chosen outputs and taps need.
        self.inputs: list[TensorSpec] = [s for s in specs(model.graph.inputs) if s.name in self._session.inputs]
        #: The keys of what `run` returns.
        self.outputs: list[str] = list(self._tensors)

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        results = self._session.run({spec.name: self._prepare(spec, feeds) for spec in self.inputs})
        return {alias: results[name] for alias, name in self._tensors.items()}

    def _prepare(self, spec: TensorSpec, feeds: Mapping[str, ArrayLike]) -> Array:
        if spec.name not in feeds:
            given = f"only for {quoted(feeds)}" if feeds else "nor for any other"
            raise InputError(f"no array was given for input {spec}, {given}. Name each array after its input.")
        values = np.asarray(feeds[spec.name])
        fits = len(values.shape) == len(spec.shape) and all(
            wanted in (-1, size) for size, wanted in zip(values.shape, spec.shape, strict=True)
        )
        if spec.name in self._shaped and not fits:
            raise InputError(
                f'"{spec.name}" has shape {format_shape(values.shape)}, but the model takes '
                f"{format_shape(spec.shape)}, where -1 is any size."
            )
        if spec.name in self._normalize and values.dtype.kind in "biuf":
            values = self._normalize[spec.name](values)
        return convert_feed(values, spec)


def convert_feed(values: Array, spec: TensorSpec) -> Array:
    """`values` in the input's type, if that changes no integer and overflows no float."""
    if values.dtype.name == spec.dtype or (spec.dtype == "object" and values.dtype.kind == "U"):
        return values
    if values.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = values.astype(spec.dtype)
        if converted.dtype.kind in "biu":
            faithful = np.array_equal(converted, values)
        else:  # uint8 for a float input is nearly always pixels that nobody scaled
            faithful = values.dtype != np.uint8 and np.array_equal(np.isfinite(converted), np.isfinite(values))
        if faithful:
            return converted
    raise InputError(
        f'"{spec.name}" is {values.dtype}, and cannot safely become the {spec.dtype} that the model takes. '
        "Convert or scale it first."
    )


def _choose_tensors(
    model: Model, outputs: Sequence[str] | None, taps: Sequence[str] | Mapping[str, str]
) -> dict[str, str]:
    """The tensor behind each key of the result."""
    own = [tensor.name for tensor in model.graph.outputs]
    chosen = {name: name for name in (own if outputs is None else [outputs] if isinstance(outputs, str) else outputs)}
    for name in chosen:
        if name not in own:
            advice = "Ask for it as a tap." if name in model.tensors() else suggest(name, own)
            raise InputError(f'the model has no output "{name}". {advice}')
    aliases = taps if isinstance(taps, Mapping) else {tap: tap for tap in ([taps] if isinstance(taps, str) else taps)}
    for alias, name in aliases.items():
        _check_tap(model, name)
        if chosen.setdefault(alias, name) != name:
            raise InputError(f'the alias "{alias}" is also the name of an output. Choose another.')
    tensors = model.tensors()
    if other := [name for name in chosen.values() if holds_sequence(tensors[name])]:
        raise InputError(f'"{other[0]}" is a sequence, a map or an optional. Choose outputs and taps that are tensors.')
    if not chosen:
        raise InputError("there is nothing to compute. Name an output or a tap.")
    return chosen


def _check_tap(model: Model, name: str) -> None:
    if name in (tensors := model.tensors()):
        if isinstance(tensors[name], gs.Constant):
            raise InputError(f'"{name}" is a weight or another constant. Tap a tensor that the model computes.')
        return
    for node in all_nodes(model.graph):
        results = [tensor.name for tensor in node.outputs if tensor.name]
        if name in results:
            raise InputError(f'"{name}" exists only inside an If or Loop body. Tap an output of that node instead.')
        if name == node.name:
            raise InputError(f'"{name}" is a node, not a tensor. It computes {quoted(results)}.')
    computed = (known for known, tensor in tensors.items() if not isinstance(tensor, gs.Constant))
    raise InputError(f'the graph has no tensor "{name}". {suggest(name, computed)}')


def _choose_inputs(
    inputs: Sequence[TensorSpec], normalize: Normalization | Mapping[str, Normalization] | None
) -> Mapping[str, Normalization]:
    names = [spec.name for spec in inputs if "float" in spec.dtype]
    if isinstance(normalize, Normalization):
        if len(names) != 1:
            raise InputError(
                f"the model has {len(names)} float inputs. Name the one to normalise: {quoted(names, 'or')}."
            )
        return {names[0]: normalize}
    for name in normalize or ():
        if name not in names:
            raise InputError(f'the model has no float input "{name}" to normalise. {suggest(name, names)}')
    return normalize or {}
