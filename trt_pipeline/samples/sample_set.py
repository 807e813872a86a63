"""The recipe's samples as batches, whether they are images, arrays or seeded noise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.preprocessing import Preprocessing
from trt_pipeline.preprocessing.choice import choose_preprocessing
from trt_pipeline.records.surgery import PixelInput
from trt_pipeline.samples.arrays import ArraySource, load_arrays, require_equal_lengths
from trt_pipeline.samples.image_files import list_images
from trt_pipeline.samples.images import ImageSource
from trt_pipeline.samples.options import SampleOptions
from trt_pipeline.samples.source import Source, spread
from trt_pipeline.shapes import Array, Shape

__all__ = ["SampleSet", "image_preprocessing", "spread"]

_SEEDED_SAMPLES = 8


def image_preprocessing(
    options: SampleOptions, model: Model, pixel_inputs: Mapping[str, PixelInput]
) -> dict[str, Preprocessing]:
    """How a picture becomes each input that has the shape of one, whether or not the samples are pictures."""
    return {
        spec.name: plan
        for spec in specs(model.graph.inputs)
        if (plan := choose_preprocessing(spec, options, None, pixel_inputs.get(spec.name)))
    }


class SampleSet:
    """The recipe's samples, fitted to `model`'s inputs. Files are read when a batch needs them."""

    def __init__(self, options: SampleOptions, model: Model, pixel_inputs: Mapping[str, PixelInput]) -> None:
        self._options, self._model, self._specs = options, model, specs(model.graph.inputs)
        #: How pictures become each input, where the recipe, a pass or the model says so.
        self.preprocessing: dict[str, Any] = self._known_preprocessing(pixel_inputs)
        self._sources = self._open_sources()
        fed = {name for source in self._sources for name in source.inputs}
        self._seeded = [spec.name for spec in self._specs if spec.name not in fed]
        self._available = max(map(len, self._sources), default=_SEEDED_SAMPLES)
        self._chosen = spread(self._available, options.limit)

    def __len__(self) -> int:
        return len(self._chosen)

    def batch(self, shapes: Mapping[str, Shape], start: int) -> dict[str, Array]:
        """Samples from number `start` on, one to a slot."""
        feeds = synthetic_feeds(self._model, {name: shapes[name] for name in self._seeded}, self._options.seed + start)
        for source in self._sources:
            indices = [index % len(source) for index in self._indices(start, source.rows(shapes))]
            feeds |= source.read(indices, shapes).feeds
        return {spec.name: feeds[spec.name] for spec in self._specs}

    def labels(self, start: int, slots: int) -> list[str]:
        """The id of what `batch` puts in each slot."""
        if not self._sources:
            return ["seeded"] * slots
        source = max(self._sources, key=len)
        ids = [source.sample(index).id for index in self._indices(start, slots)]
        if not isinstance(source, ImageSource):
            return ids
        return [name if slot < len(self) else f"{name} (view {slot // len(self)})" for slot, name in enumerate(ids)]

    def caveats(self, largest_batch: int) -> list[str]:
        """What makes these samples weaker evidence than they might seem."""
        found = []
        if self._seeded:
            found.append(
                f"{quoted(self._seeded)} had no samples and got seeded random values. That is weaker evidence than "
                "real data, which may overflow where noise does not. Add samples to the recipe."
            )
        if len(self) < self._available:
            found.append(f"only {len(self)} of the {self._available} samples were used. Raise samples.limit for more.")
        if self._sources and not self._options.images and len(self) < largest_batch:
            found.append(f"there are only {len(self)} samples, so some repeat in a batch of {largest_batch}.")
        return found

    def _indices(self, start: int, slots: int) -> list[int]:
        return [self._chosen[(start + slot) % len(self)] for slot in range(slots)]

    def _known_preprocessing(self, pixel_inputs: Mapping[str, PixelInput]) -> dict[str, Preprocessing]:
        plans = image_preprocessing(self._options, self._model, pixel_inputs)
        told = self._options.images or self._options.normalises
        return {name: plan for name, plan in plans.items() if told or name in pixel_inputs}

    def _open_sources(self) -> list[Source]:
        options = self._options
        if not options.images:
            return [load_arrays(options.npz, self._specs, self.preprocessing, options)] if options.npz else []
        paths = list_images(options.images)
        others: list[ArraySource] = [load_arrays(options.npz, self._specs, partial=True)] if options.npz else []
        for arrays in others:
            require_equal_lengths({str(options.images): len(paths), str(options.npz): len(arrays)})
            self.preprocessing = {name: plan for name, plan in self.preprocessing.items() if name not in arrays.inputs}
        if not self.preprocessing:
            raise InputError(
                f"no input takes images: the model has {', '.join(map(str, self._specs))}. Give the samples as npz.",
                key=("samples", "images"),
            )
        return [ImageSource(paths, self.preprocessing, self._specs, options.images, vary_repeats=True), *others]
