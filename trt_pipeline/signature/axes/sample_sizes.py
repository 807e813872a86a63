"""The sizes of the user's samples, by the names of the dynamic axes that they fill."""

from __future__ import annotations

from trt_pipeline.inputs.arrays import ArraySource
from trt_pipeline.inputs.image.files import image_size, list_images
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.inputs.source import spread
from trt_pipeline.signature.probe import Probe

#: Photos larger than this are a camera's frames, not a size that the model was meant for.
_LARGEST_SIDE = 1280


def array_sizes(samples: SampleSet) -> dict[str, int]:
    signature, sizes = samples.inputs.signature, dict[str, int]()
    images = image_settings(signature)
    for source in (source for source in samples.sources if isinstance(source, ArraySource)):
        for name, column in source.columns.items():
            meaning, shape = signature.inputs[name], column.own_shape(1)
            if column.resizes:  # pictures, in either layout
                shape = images[name].shape(
                    meaning.shape, (shape[1], shape[2]) if shape[3] in (1, 3) else (shape[2], shape[3])
                )
            sizes |= {
                axis: size
                for axis, size in zip(meaning.axes, shape, strict=True)
                if axis and axis != meaning.batch_name
            }
    return sizes


def photo_range(samples: SampleSet, probe: Probe) -> tuple[dict[str, int], dict[str, int]] | None:
    """The smallest and largest sides: those that the model's configuration gives, or else those of the photos."""
    images, folder = list(image_settings(probe.signature).values()), samples.inputs.options.images
    if probe.sides.keys() <= array_sizes(samples).keys():
        return None
    if not (sizes := {one.config.size for one in images if one.config.size}):
        paths = list_images(folder) if folder else []
        sizes = {image_size(paths[index])[::-1] for index in spread(len(paths), samples.inputs.options.limit)}
        takes_any = all(one.stride == 1 for one in images)
        if not sizes or max(map(max, sizes)) > _LARGEST_SIDE or not (takes_any or len(sizes) == 1):
            return None
    low, high = (
        {axis: pick(size[side] for size in sizes) for axis, side in probe.sides.items()} for pick in (min, max)
    )
    return low, high


def longest_text(samples: SampleSet) -> int:
    """In tokens, as far as the model's own limit lets it be. 0 without text."""
    return max((max(source.token_counts(), default=0) for source in samples.all_sources), default=0)
