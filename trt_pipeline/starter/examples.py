"""What the user's samples show: their size, and a batch to try the model on."""

from __future__ import annotations

from collections.abc import Mapping

from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.image.files import image_size, list_images
from trt_pipeline.inputs.metadata import image_config
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.sample_set import open_samples
from trt_pipeline.inputs.source import spread
from trt_pipeline.oracle.files import read_npz
from trt_pipeline.shapes import Array, Shape, TensorSpec
from trt_pipeline.signature.reading import read_signature
from trt_pipeline.starter.ranges import is_image, with_image_size

#: Photos larger than this are a camera's frames, not a size that the model was meant for.
_LARGEST_SIDE = 1280


def example_feeds(model: Model, samples: SampleOptions, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Inputs that have no samples get seeded values."""
    return open_samples(samples, model, read_signature(model, samples)).batch(shapes, 0)


def example_shapes(model: Model, samples: SampleOptions) -> dict[str, Shape]:
    """A shape for each input with dynamic axes besides its batch: that of its samples, or the one in the metadata."""
    free = [spec for spec in specs(model.graph.inputs) if -1 in spec.shape[1:]]
    arrays = read_npz(samples.npz) if free and samples.npz else {}
    if len(arrays) == len(model.graph.inputs) == 1:
        arrays = dict.fromkeys([free[0].name], *arrays.values())
    found = {spec.name: _of_array(spec, arrays[spec.name]) for spec in free if spec.name in arrays}
    images, config = [spec for spec in free if is_image(spec) and spec.name not in found], image_config(model.metadata)
    if images and (size := (config and config.size) or _common_size(samples)):
        found |= {spec.name: with_image_size(spec, size) for spec in images}
    return {name: shape for name, shape in found.items() if shape}


def _of_array(spec: TensorSpec, array: Array) -> Shape | None:
    shape = array.shape[1:] if array.ndim > len(spec.shape) else array.shape
    if len(shape) != len(spec.shape):
        return None
    if all(own in (-1, size) for own, size in zip(spec.shape[1:], shape[1:], strict=True)):
        return shape
    return (
        with_image_size(spec, (shape[1], shape[2]) if shape[3] in (1, 3) else (shape[2], shape[3]))
        if is_image(spec)
        else None
    )


def _common_size(samples: SampleOptions) -> tuple[int, int] | None:
    paths = list_images(samples.images) if samples.images else []
    sizes = {image_size(paths[index]) for index in spread(len(paths), 8)}
    if len(sizes) != 1 or max(size := sizes.pop()) > _LARGEST_SIDE:
        return None
    return size[1], size[0]
