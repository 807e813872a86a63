"""The recipe's samples as batches, whether they are images, arrays, text or seeded noise."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.inputs.arrays import load_arrays, require_equal_lengths
from trt_pipeline.inputs.idle_keys import refuse_idle_keys
from trt_pipeline.inputs.image import Preprocessing
from trt_pipeline.inputs.image.choice import choose_preprocessing
from trt_pipeline.inputs.image.files import list_images
from trt_pipeline.inputs.image.source import ImageSource
from trt_pipeline.inputs.metadata import image_config
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.source import Source, spread
from trt_pipeline.inputs.text.files import read_sentences
from trt_pipeline.inputs.text.source import TextSource, find_tokenizer, require_tokenizer
from trt_pipeline.records.source import Tokenization
from trt_pipeline.records.surgery import PixelInput
from trt_pipeline.shapes import Array, Shape, TensorSpec
from trt_pipeline.storage import write_text

_SEEDED_SAMPLES = 8


def image_preprocessing(
    options: SampleOptions, model: Model, pixel_inputs: Mapping[str, PixelInput], besides: Collection[str] = ()
) -> dict[str, Preprocessing]:
    """How a picture becomes each input that has the shape of one, whether or not the samples are pictures."""
    config = image_config(model.metadata)
    return {
        spec.name: plan
        for spec in specs(model.graph.inputs)
        if spec.name not in besides
        if (plan := choose_preprocessing(spec, options, config, pixel_inputs.get(spec.name)))
    }


class SampleSet:
    """The recipe's samples, fitted to `model`'s inputs. Files are read when a batch needs them."""

    def __init__(self, options: SampleOptions, model: Model, pixel_inputs: Mapping[str, PixelInput]) -> None:
        self._options, self._model, self._specs = options, model, specs(model.graph.inputs)
        self._config = image_config(model.metadata)
        has_files = options.images or options.text
        beside = load_arrays(options.npz, self._specs, partial=True) if options.npz and has_files else None
        plans = image_preprocessing(options, model, pixel_inputs, beside.inputs if beside else ())
        if self._config and options.images:
            self._config.require_settled(options)
        told = options.images or options.normalises or (self._config and self._config.is_settled(options))
        #: How pictures become each input, where the recipe, a pass or the model says so.
        self.preprocessing = {name: plan for name, plan in plans.items() if told or name in pixel_inputs}
        self._sources = self._open_files(beside)
        if options.npz and not has_files:
            self._sources.append(load_arrays(options.npz, self._specs, self.preprocessing, options))
        fed = {name for source in self._sources for name in source.inputs}
        #: The inputs that have no samples, and get noise.
        self.seeded = [spec.name for spec in self._specs if spec.name not in fed]
        refuse_idle_keys(options, self._specs, plans.values(), self.seeded)
        if options.image_options.model_dump(exclude_defaults=True):  # keys that no sample needed are for a service
            self.preprocessing = plans
        #: How many samples there are, with those that `limit` leaves out.
        self.given = max(map(len, self._sources), default=_SEEDED_SAMPLES)
        self._chosen: Sequence[int] = spread(self.given, options.limit)

    def __len__(self) -> int:
        return len(self._chosen)

    def batch(self, shapes: Mapping[str, Shape], start: int) -> dict[str, Array]:
        """Samples from number `start` on, one to a slot."""
        feeds = synthetic_feeds(self._model, {name: shapes[name] for name in self.seeded}, self._options.seed + start)
        for source in self._sources:
            indices = [index % len(source) for index in self.numbers(start, source.rows(shapes))]
            feeds |= source.read(indices, shapes).feeds
        return {spec.name: feeds[spec.name] for spec in self._specs}

    def only(self, numbers: Sequence[int]) -> SampleSet:
        """Other samples from the same files, by their numbers among all that were given."""
        other = copy.copy(self)
        other._chosen = numbers
        return other

    def numbers(self, start: int, count: int) -> list[int]:
        """Those of `count` samples from `start` on, among all that were given."""
        return [self._chosen[(start + slot) % len(self)] for slot in range(count)]

    def capacities(self, shapes: Mapping[str, Shape]) -> list[int]:
        """How many samples a batch of these shapes takes from each source that has several."""
        return [source.capacity(shapes) for source in self._sources if len(source) > 1]

    @cached_property
    def token_counts(self) -> list[int]:
        """The length of each given sample, if sentences are all that the model takes."""
        source = self._sources[0] if len(self._sources) == 1 and not self.seeded else None
        return source.token_counts() if isinstance(source, TextSource) else []

    def labels(self, start: int, slots: int) -> list[str]:
        """The id of what `batch` puts in each slot."""
        if not self._sources:
            return ["seeded"] * slots
        source = max(self._sources, key=len)
        ids = [source.sample(index).id for index in self.numbers(start, slots)]
        if not isinstance(source, ImageSource):
            return ids
        return [name if slot < len(self) else f"{name} (view {slot // len(self)})" for slot, name in enumerate(ids)]

    def caveats(self, largest_batch: int) -> list[str]:
        """What makes these samples weaker evidence than they might seem."""
        found = []
        if self.seeded and not self._options.noise:
            found.append(
                f"{quoted(self.seeded)} had no samples and got seeded random values. That is weaker evidence than "
                "real data. Add samples to the recipe."
            )
        if len(self) < self.given:
            found.append(f"only {len(self)} of the {self.given} samples were checked. Raise samples.limit for more.")
        if self._sources and not self._options.images and len(self) < largest_batch:
            found.append(f"there are only {len(self)} samples, so some repeat in a batch of {largest_batch}.")
        if self._options.images and self._config and self._config.caveat and not self._options.resize:
            found.append(self._config.caveat)
        return found

    def save_tokenizer(self, folder: Path) -> Tokenization | None:
        """Write the tokenizer into a bundle, if the model has one, and say how to use it."""
        if found := find_tokenizer(self._options.tokenizer, self._model.metadata, self._specs):
            write_text(folder / found.settings.tokenizer, found.definition)
        return found.settings if found else None

    def _open_files(self, arrays: Source | None) -> list[Source]:
        """The images and the sentences, and the `arrays` that go with them."""
        options = self._options
        free = [spec for spec in self._specs if arrays is None or spec.name not in arrays.inputs]
        files: dict[Path, Source] = {}
        if options.images:
            files[options.images] = self._open_images(options.images, free)
        if options.text:
            files[options.text] = self._open_text(options.text, free)
        if arrays is None:
            return list(files.values())
        for path, source in files.items():
            require_equal_lengths({str(path): len(source), str(options.npz): len(arrays)})
        return [*files.values(), arrays]

    def _open_images(self, folder: Path, free: list[TensorSpec]) -> Source:
        paths = list_images(folder)
        if not self.preprocessing:
            raise InputError(
                f"no input takes images: the model has {', '.join(map(str, self._specs))}. Give the samples as npz.",
                key=("samples", "images"),
            )
        return ImageSource(paths, self.preprocessing, free, folder, vary_repeats=True)

    def _open_text(self, path: Path, free: list[TensorSpec]) -> Source:
        try:
            tokenizer = require_tokenizer(self._options.tokenizer, self._model.metadata, free)
            return TextSource(read_sentences(path, self._options.text_column), tokenizer, free)
        except InputError as error:
            error.key = error.key or ("samples", "text")
            raise
