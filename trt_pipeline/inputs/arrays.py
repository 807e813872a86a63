"""Samples from an npz file, fitted to the graph's inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.inputs import lengths
from trt_pipeline.inputs.image import Preprocessing
from trt_pipeline.inputs.image.options import ImageOptions, per_channel
from trt_pipeline.inputs.image.settings import image_plans
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.source import Batch, Sample, Source
from trt_pipeline.oracle.api import convert_feed
from trt_pipeline.oracle.files import read_npz
from trt_pipeline.records.signature import InputMeaning, Signature
from trt_pipeline.shapes import Array, Profile, Shape, TensorSpec, format_shape


@dataclass(frozen=True)
class _Column:
    """One input's samples."""

    #: Along axis 0. A single one goes with all of the other inputs' samples.
    samples: Array
    #: The input's axis along which they are stacked, or `None` if each is a whole value of it.
    axis: int | None = 0
    #: For arrays that are not yet the input: how a batch becomes one of a shape.
    convert: Callable[[Array, Shape], Array] | None = None
    #: Whether that resizes them, as the signature says for pictures.
    resizes: bool = False

    def rows(self, shape: Shape) -> int:
        return 1 if self.axis is None else max(shape[self.axis], 1)

    def own_shape(self, rows: int) -> Shape:
        shape = self.samples.shape[1:]
        return shape if self.axis is None else (*shape[: self.axis], rows, *shape[self.axis :])

    def batch(self, indices: Sequence[int], shape: Shape) -> Array:
        chosen = self.samples[[indices[row % len(indices)] % len(self.samples) for row in range(self.rows(shape))]]
        batch = chosen[0, ...] if self.axis is None else np.moveaxis(chosen, 0, self.axis)
        return at_shape(self.convert(batch, shape) if self.convert else batch, shape)


@dataclass(frozen=True)
class ArraySource(Source):
    columns: Mapping[str, _Column]
    meanings: Mapping[str, InputMeaning]

    def __len__(self) -> int:
        return max(len(column.samples) for column in self.columns.values())

    @property
    def inputs(self) -> list[str]:
        return list(self.columns)

    def sample(self, index: int) -> Sample:
        return Sample(f"sample {index}")

    def rows(self, shapes: Mapping[str, Shape]) -> int:
        return max(column.rows(shapes[name]) for name, column in self.columns.items())

    def capacity(self, shapes: Mapping[str, Shape]) -> int:
        several = (column.rows(shapes[name]) for name, column in self.columns.items() if len(column.samples) > 1)
        return min(several, default=self.rows(shapes))

    def shapes_for(self, indices: Sequence[int], profile: Profile) -> dict[str, Shape]:
        shapes = {}
        for name, column in self.columns.items():
            rows = max(len(indices), column.rows(profile[name].min))
            shapes[name] = column.own_shape(rows)
            if column.resizes and not profile[name].admits(shapes[name]):
                shapes[name] = (rows, *profile[name].opt[1:])
        return shapes

    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        feeds = {name: column.batch(indices, shapes[name]) for name, column in self.columns.items()}
        for name, meaning in self.meanings.items():
            if name in feeds and meaning.kind == lengths.KIND.name and (source := meaning.source) in feeds:
                axis = lengths.time_axis(meaning)
                feeds[name] = lengths.refitted(
                    feeds[name], self.columns[source].own_shape(1)[axis], shapes[source][axis]
                )
        return Batch([self.sample(index) for index in indices], feeds)


def at_shape(batch: Array, shape: Shape) -> Array:
    """To try a profile's corner, an axis is cut short or repeats from its start. An empty one becomes zeros."""
    if not batch.size:
        return np.zeros(shape, batch.dtype)
    for axis, size in enumerate(shape):
        if batch.shape[axis] != size:
            batch = batch.take(np.arange(size), axis, mode="wrap")
    return np.asarray(batch, order="C")


def load_arrays(path: Path, inputs: ModelInputs, *, partial: bool = False) -> ArraySource:
    """An npz file as samples for `inputs`, or with `partial` for some of them, beside other files.

    uint8 arrays for an input that takes images are pictures, of any size and in the input's order of channels.
    Other arrays are the input as it is, after any `scale`, `mean` and `std` that are not for the other files.
    """
    try:
        found = _by_input(read_npz(path), inputs.specs, partial)
        specs = [spec for spec in inputs.specs if spec.name in found]
        return _fit(found, specs, inputs.signature, None if partial else inputs.options)
    except InputError as error:
        message = str(error) if str(path) in str(error) else f"{path}: {error}"
        raise InputError(message, key=error.key or ("samples", "npz")) from error


def _by_input(found: dict[str, Array], specs: Sequence[TensorSpec], partial: bool) -> dict[str, Array]:
    if len(specs) == len(found) == 1 and (not partial or "arr_0" in found) and _unnamed(found):
        return {specs[0].name: next(iter(found.values()))}
    missing = [spec.name for spec in specs if spec.name not in found]
    if missing and (not partial or len(missing) == len(specs)):
        raise InputError(
            f"no array for input {quoted(missing)}; it has {quoted(found)}. Name each array after its input."
        )
    return found


def _unnamed(found: Mapping[str, Array]) -> bool:
    """From `numpy.savez(path, array)`, or pictures, which can be nothing but the input."""
    return all(name == "arr_0" or _are_pictures(array) for name, array in found.items())


def _are_pictures(array: Array) -> bool:
    return array.dtype == np.uint8 and array.ndim == 4 and array.size > 0 and bool({1, 3} & set(array.shape[1::2]))


def _fit(
    found: Mapping[str, Array], specs: Sequence[TensorSpec], signature: Signature, options: ImageOptions | None
) -> ArraySource:
    columns, preprocessing = {}, image_plans(signature) if options else {}
    scaled = _scaled_inputs(specs, preprocessing) if options and options.normalises else []
    for spec in specs:
        array, plan = found[spec.name], preprocessing.get(spec.name)
        if plan and len(spec.shape) == 4 and _are_pictures(array) and not _is_input(array, spec):
            columns[spec.name] = _Column(array, 0, _from_pictures(plan, spec), resizes=True)
            continue
        samples, axis = _as_samples(array, spec, signature.inputs[spec.name].batch_axis)
        if options and spec.name in scaled:
            columns[spec.name] = _Column(samples, axis, _from_unscaled(samples, options, plan, spec))
        else:
            columns[spec.name] = _Column(convert_feed(samples, spec), axis)
    require_equal_lengths({f'"{name}"': len(column.samples) for name, column in columns.items()})
    return ArraySource(columns, signature.inputs)


def require_equal_lengths(sizes: Mapping[str, int]) -> None:
    if len(set(sizes.values()) - {1}) > 1:
        counts = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise InputError(
            f"the samples cannot be paired: {counts}. Give every input as many, or a single one to go with all.",
            key=("samples", "npz"),
        )


def fits(shape: Shape, wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(want in (-1, size) for size, want in zip(shape, wanted, strict=True))


def _is_input(array: Array, spec: TensorSpec) -> bool:
    return array.dtype.name == spec.dtype and fits(array.shape[1:], spec.shape[1:])


def _as_samples(array: Array, spec: TensorSpec, axis: int | None) -> tuple[Array, int | None]:
    """`array` with its samples along axis 0, and the input's axis for them, or `None` if each is a whole value."""
    shape = spec.shape
    if fits(array.shape[1:], shape) and array.ndim and len(array):
        is_one_row = axis is not None and array.shape[1 + axis] == 1
        return (array.squeeze(1 + (axis or 0)), axis) if is_one_row else (array, None)
    if fits(array.shape, shape) and (axis is None or (array.shape == shape and len(shape) < 2)):
        return array[None], None
    axis = axis or 0
    # As the model takes a batch, or else with the samples first.
    for own_axis in (axis, 0) if shape and array.ndim == len(shape) else ():
        samples = np.moveaxis(array, own_axis, 0)
        if len(samples) and fits(samples.shape[1:], (*shape[:axis], *shape[axis + 1 :])):
            return samples, axis
    raise InputError(
        f'"{spec.name}" has shape {format_shape(array.shape)}, but the model takes '
        f"{format_shape(spec.shape)}, where -1 is any size. Put the samples along axis 0.",
    )


def _scaled_inputs(specs: Sequence[TensorSpec], preprocessing: Mapping[str, Preprocessing]) -> list[str]:
    """The inputs that `scale`, `mean` and `std` are about: the images, or else the only float input."""
    floats = [spec.name for spec in specs if "float" in spec.dtype]
    if not preprocessing and len(floats) != 1:
        raise InputError(
            f"cannot tell which of {', '.join(map(str, specs))} scale, mean and std are for. "
            "Remove them, and normalise the arrays before saving them.",
            key=("samples",),
        )
    return [name for name in floats if name in preprocessing or not preprocessing]


def _from_pictures(plan: Preprocessing, spec: TensorSpec) -> Callable[[Array, Shape], Array]:
    def convert(batch: Array, shape: Shape) -> Array:
        first = batch.shape[1] in (1, 3) and (plan.layout == "nchw" or batch.shape[3] not in (1, 3))
        pixels = np.moveaxis(batch, 1, -1) if first else batch
        pixels = np.broadcast_to(pixels[..., :: -1 if plan.channel_order == "bgr" else 1], (*pixels.shape[:3], 3))
        return np.stack([plan.apply(Image.fromarray(picture), shape)[0] for picture in pixels]).astype(spec.dtype)

    return convert


def _from_unscaled(
    array: Array, options: ImageOptions, plan: Preprocessing | None, spec: TensorSpec
) -> Callable[[Array, Shape], Array]:
    if array.dtype.kind not in "biuf":
        raise InputError(f'"{spec.name}" is {array.dtype}, which cannot be scaled. Save numbers.')
    if plan:
        mean, std, axis = plan.mean, plan.std, -3 if plan.layout == "nchw" else -1
    else:
        mean, std = (per_channel(name, getattr(options, name), "rgb") for name in ("mean", "std"))
        axis = _figure_axis(spec, max(len(mean), len(std)))
    scale = options.scale or (plan.scale if plan and array.dtype == np.uint8 else 1)
    if plan and not options.scale and max(*mean, *std) <= 1 and array.max() * scale > 16:
        raise InputError(
            f'"{spec.name}" runs to {array.max():g}, but mean and std are for values from 0 to 1. '
            "Set scale, as in scale: 1/255.",
            key=("samples",),
        )
    centre, width = (
        np.reshape(values, (-1, *[1] * (-axis - 1))) if values[1:] else values[0] for values in (mean, std)
    )
    return lambda batch, _: convert_feed((batch.astype(np.float64) * scale - centre) / width, spec)


def _figure_axis(spec: TensorSpec, count: int) -> int:
    """Counted from the end: the one axis that has as many entries as mean and std have figures."""
    axes = [axis for axis in range(1 - len(spec.shape), 0) if spec.shape[axis] == count]
    if count > 1 and len(axes) != 1:
        message = f"mean and std have {count} values, and {spec} does not have exactly one axis of that size."
        raise InputError(message, key=("samples",))
    return axes[0] if count > 1 else -1
