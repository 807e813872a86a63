"""Samples from an npz file, fitted to the graph's inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.inputs.image import Preprocessing
from trt_pipeline.inputs.image.options import ImageOptions, per_channel
from trt_pipeline.inputs.source import Batch, Sample, Source
from trt_pipeline.oracle.api import convert_feed
from trt_pipeline.oracle.files import read_npz
from trt_pipeline.shapes import Array, Profile, Shape, TensorSpec, format_shape


@dataclass(frozen=True)
class ArraySource(Source):
    #: By input, with samples along axis 0. An array of one sample goes with all of the others' samples.
    arrays: Mapping[str, Array]
    #: For the arrays that are not yet the input: how a sample becomes one of a shape. It runs a batch at a time.
    convert: Mapping[str, Callable[[Array, Shape], Array]] = field(default_factory=dict)

    def __len__(self) -> int:
        return max(map(len, self.arrays.values()))

    @property
    def inputs(self) -> list[str]:
        return list(self.arrays)

    def sample(self, index: int) -> Sample:
        return Sample(f"sample {index}")

    def capacity(self, shapes: Mapping[str, Shape]) -> int:
        """An input that has no batch axis takes one sample, however long its first axis is."""
        several = [(samples, shapes[name]) for name, samples in self.arrays.items() if len(samples) > 1]
        sizes = (1 if samples.ndim > len(shape) else max(shape[0], 1) for samples, shape in several)
        return min(sizes, default=self.rows(shapes))

    def shapes_for(self, indices: Sequence[int], profile: Profile) -> dict[str, Shape]:
        """The samples keep their own shape where the profile admits it."""
        shapes = super().shapes_for(indices, profile)
        for name, samples in self.arrays.items():
            own = samples.shape[1:] if samples.ndim > len(shapes[name]) else (shapes[name][0], *samples.shape[1:])
            shapes[name] = own if profile[name].admits(own) else shapes[name]
        return shapes

    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        feeds = {}
        for name, samples in self.arrays.items():
            shape = shapes[name]
            rows = [indices[row % len(indices)] % len(samples) for row in range(max(shape[:1] or [1]) or 1)]
            batch = samples[rows[0]] if samples.ndim > len(shape) else samples[rows]
            feeds[name] = _at_shape(self.convert[name](batch, shape) if name in self.convert else batch, shape)
        return Batch([self.sample(index) for index in indices], feeds)


def _at_shape(batch: Array, shape: Shape) -> Array:
    """A dynamic axis is cut short, or repeats from its start."""
    for axis, size in enumerate(shape):
        if batch.shape[axis] != size:
            batch = batch.take(np.arange(size), axis, mode="wrap")
    return np.asarray(batch, order="C")


def load_arrays(
    path: Path,
    specs: Sequence[TensorSpec],
    preprocessing: Mapping[str, Preprocessing] | None = None,
    options: ImageOptions | None = None,
    *,
    partial: bool = False,
) -> ArraySource:
    """An npz file as samples for `specs`, or with `partial` for some of them.

    uint8 arrays for an input in `preprocessing` are pictures, of any size and in the input's order of channels.
    Other arrays are the input as it is, after any `scale`, `mean` and `std` in `options`.
    """
    try:
        found = _by_input(read_npz(path), specs, partial)
        return _fit(found, [spec for spec in specs if spec.name in found], preprocessing or {}, options)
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
    found: Mapping[str, Array],
    specs: Sequence[TensorSpec],
    preprocessing: Mapping[str, Preprocessing],
    options: ImageOptions | None,
) -> ArraySource:
    arrays, convert = {}, {}
    scaled = _scaled_inputs(specs, preprocessing) if options and options.normalises else []
    for spec in specs:
        array, plan = found[spec.name], preprocessing.get(spec.name)
        if plan and len(spec.shape) == 4 and _are_pictures(array) and not _is_input(array, spec):
            arrays[spec.name], convert[spec.name] = array, _from_pictures(plan, spec)
        elif options and spec.name in scaled:
            arrays[spec.name] = array = _as_samples(array, spec)
            convert[spec.name] = _from_unscaled(array, options, plan, spec)
        else:
            arrays[spec.name] = convert_feed(_as_samples(array, spec), spec)
    require_equal_lengths({f'"{name}"': len(array) for name, array in arrays.items()})
    return ArraySource(arrays, convert)


def require_equal_lengths(lengths: Mapping[str, int]) -> None:
    if len(set(lengths.values()) - {1}) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(
            f"the samples cannot be paired: {counts}. Give every input as many, or a single one to go with all.",
            key=("samples", "npz"),
        )


def _fits(shape: Shape, wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(want in (-1, size) for size, want in zip(shape, wanted, strict=True))


def _is_input(array: Array, spec: TensorSpec) -> bool:
    return array.dtype.name == spec.dtype and _fits(array.shape[1:], spec.shape[1:])


def _as_samples(array: Array, spec: TensorSpec) -> Array:
    """`array` with a leading axis of samples: rows of a batch, or whole values of an input that has no batch."""
    if array.size and array.shape == spec.shape and len(spec.shape) < 2:
        return array[None]
    if array.size and array.ndim and (_fits(array.shape[1:], spec.shape[1:]) or _fits(array.shape[1:], spec.shape)):
        return array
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
