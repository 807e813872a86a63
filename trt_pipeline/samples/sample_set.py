"""One source of batches, whether the samples are images, arrays or seeded noise."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.oracle.api import convert_feed
from trt_pipeline.oracle.files import read_npz
from trt_pipeline.records.source import Preprocessing
from trt_pipeline.records.surgery import PixelInput
from trt_pipeline.samples import arrays, images
from trt_pipeline.samples.options import SampleOptions
from trt_pipeline.shapes import Array, Shape

_SEEDED_SAMPLES = 8


class SampleSet:
    """The recipe's samples, fitted to `model`'s inputs. Images are read when a batch needs them."""

    def __init__(self, options: SampleOptions, model: Model, pixel_inputs: Mapping[str, PixelInput]) -> None:
        self._options, self._model = options, model
        self._specs = {spec.name: spec for spec in specs(model.graph.inputs)}
        self._arrays = self._load_arrays(options.npz) if options.npz else {}
        self._paths = images.list_images(options.images) if options.images else []
        #: How images become each input that takes them.
        self.preprocessing: dict[str, Preprocessing] = {
            name: plan
            for name, spec in self._specs.items()
            if self._paths and name not in self._arrays
            if (plan := images.plan_preprocessing(spec, options, pixel_inputs.get(name)))
        }
        if self._paths and not self.preprocessing:
            raise InputError(
                f"no input takes images: the model has {', '.join(map(str, self._specs.values()))}. "
                "Give the samples as npz.",
                key=("samples", "images"),
            )
        self._seeded = [name for name in self._specs if name not in self._arrays and name not in self.preprocessing]
        given = max(len(self._paths), *map(len, self._arrays.values()), 0)
        self._available = given or _SEEDED_SAMPLES
        self._chosen = spread(self._available, options.limit)

    def __len__(self) -> int:
        return len(self._chosen)

    def batch(self, shapes: Mapping[str, Shape], start: int) -> dict[str, Array]:
        """Samples from number `start` on, one to a slot."""
        feeds = synthetic_feeds(self._model, {name: shapes[name] for name in self._seeded}, self._options.seed + start)
        for name, samples in self._arrays.items():
            slots = max(shapes[name][:1] or [1])
            feeds[name] = arrays.take_batch(samples, self._indices(start, slots or 1), shapes[name])
        for name, plan in self.preprocessing.items():
            shape = shapes[name]
            batch = np.empty((math.prod(shape[:-3]), *shape[-3:]), self._specs[name].dtype)
            for slot, index in enumerate(self._indices(start, len(batch))):
                image = images.vary(images.read_image(self._paths[index % len(self._paths)]), slot // len(self))
                pixels = images.preprocess(image, plan, shape[-3:])
                batch[slot] = np.rint(pixels).clip(0, 255) if batch.dtype == np.uint8 else pixels
            feeds[name] = batch.reshape(shape)
        return {name: feeds[name] for name in self._specs}

    def labels(self, start: int, slots: int) -> list[str]:
        """What `batch` puts in each slot."""
        indices = self._indices(start, slots)
        if not self._paths:
            return [f"sample {index}" if self._arrays else "seeded" for index in indices]
        names = [self._paths[index % len(self._paths)].name for index in indices]
        return [name if slot < len(self) else f"{name} (view {slot // len(self)})" for slot, name in enumerate(names)]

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
        if self._arrays and not self._paths and len(self) < largest_batch:
            found.append(f"there are only {len(self)} samples, so some repeat in a batch of {largest_batch}.")
        return found

    def _indices(self, start: int, slots: int) -> list[int]:
        return [self._chosen[(start + slot) % len(self)] for slot in range(slots)]

    def _load_arrays(self, path: Path) -> dict[str, Array]:
        try:
            return self._fit_arrays(read_npz(path))
        except InputError as error:
            message = str(error) if str(path) in str(error) else f"{path}: {error}"
            raise InputError(message, key=("samples", "npz")) from error

    def _fit_arrays(self, found: dict[str, Array]) -> dict[str, Array]:
        if len(self._specs) == 1 and list(found) == ["arr_0"]:  # numpy.savez(path, array)
            found = dict(zip(self._specs, found.values(), strict=True))
        missing = [name for name in self._specs if name not in found]
        if missing and (not self._options.images or len(missing) == len(self._specs)):
            raise InputError(
                f"no array for input {quoted(missing)}; it has {quoted(found)}. Name each array after its input."
            )
        return {
            name: convert_feed(arrays.as_samples(found[name], spec), spec)
            for name, spec in self._specs.items()
            if name in found
        }


def spread(available: int, limit: int) -> list[int]:
    """Up to `limit` indices, evenly spaced, so that a folder sorted by class is not sampled from one class."""
    count = min(available, limit)
    return [index * available // count for index in range(count)]
