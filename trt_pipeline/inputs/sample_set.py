"""Samples as batches for a model, whether they are images, text, arrays or seeded noise, or several of those."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.inputs.arrays import load_arrays, require_equal_lengths
from trt_pipeline.inputs.idle_keys import refuse_idle_keys
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.registry import DERIVED_KINDS, FILE_KINDS, named_files
from trt_pipeline.inputs.source import Batch, Sample, Source, spread
from trt_pipeline.inputs.state.opening import open_stateful
from trt_pipeline.oracle.files import npz_names
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Array, Profile, Shape, format_shape

_SEEDED_SAMPLES = 8
#: Every stage starts with the same few batches, so the first are kept up to this size.
_KEPT_BYTES = 32 << 20


def open_samples(options: SampleOptions, model: Model, signature: Signature) -> SampleSet:
    """The recipe's samples, up to its `limit`. Inputs that have none are seeded."""
    files = {}
    for key, path in named_files(options).items():
        try:
            files[key] = FILE_KINDS[key].read(path, options, False)
        except InputError as error:
            error.key = error.key or ("samples", key)
            raise
    inputs = ModelInputs(signature, options, model.metadata)
    samples = SampleSet(inputs, files, options.npz, model)
    samples.require_readable()
    refuse_idle_keys(options, signature, samples.seeded)
    return samples.only(spread(samples.given, options.limit))


class SampleSet:
    """Sources that together feed a model. Files are read when a batch needs them.

    `batch` fits samples to given shapes, to try a profile's corners. `batches` gives every sample whole.
    """

    def __init__(
        self,
        inputs: ModelInputs,
        files: Mapping[str, Sequence[Sample]],
        npz: Path | None = None,
        model: Model | None = None,
    ) -> None:
        """`files` are by their kinds' keys. `model` is needed to seed the inputs that nothing feeds."""
        self.inputs, self._model = inputs, model
        meanings = inputs.signature.inputs
        self._derived = [name for name, meaning in meanings.items() if meaning.kind in DERIVED_KINDS]
        self.all_sources = opened = self._open(files, npz)
        self.sources = [source for source in opened if not source.is_shared]
        self._shared = [source for source in opened if source.is_shared]
        fed = {*self._derived, *(name for source in opened for name in source.inputs)}
        #: The inputs that have no samples, and get noise.
        self.seeded = [name for name in meanings if name not in fed]
        #: How many samples there are, with those that `limit` leaves out.
        self.given = max(map(len, self.sources), default=_SEEDED_SAMPLES)
        self._chosen: Sequence[int] = range(self.given)
        self._kept: dict[Hashable, Batch] = {}
        self._room = _KEPT_BYTES

    def __len__(self) -> int:
        return len(self._chosen)

    def batch(self, shapes: Mapping[str, Shape], start: int) -> dict[str, Array]:
        return self.read(shapes, start).feeds

    def read(self, shapes: Mapping[str, Shape], start: int) -> Batch:
        """Samples from number `start` on, one to a slot, at exactly these shapes. Callers share the result."""
        if batch := self._kept.get(key := (start, *shapes.items())):
            return batch
        parts = [_read(source, self.numbers(start, source.rows(shapes)), shapes) for source in self.sources]
        if self.seeded and self._model:
            seeded = {name: shapes[name] for name in self.seeded}
            parts.append(Batch([], synthetic_feeds(self._model, seeded, self.inputs.options.seed + start)))
        batch = self._joined(parts, shapes)
        if (size := sum(values.nbytes for values in batch.feeds.values())) <= self._room:
            self._kept[key], self._room = batch, self._room - size
        return batch

    def batches(self, profiles: Sequence[Profile]) -> Iterator[Batch]:
        """Every sample once, whole and in order, in batches of up to a profile's optimal size.

        They go one at a time if an output of a batch could not be split among them.
        """
        start = 0
        while start < len(self):
            numbers, shapes = self._next_batch(start, profiles)
            batch = self._joined([_read(source, numbers, shapes) for source in self.sources], shapes)
            yield Batch(batch.samples[: len(numbers)], batch.feeds)
            start += len(numbers)

    def require_readable(self) -> None:
        for source in self.sources:
            source.require_readable()

    def sample(self, number: int) -> Sample:
        """What is known of one, by its number among all that were given, without reading it."""
        return reduce(Sample.beside, (source.sample(number % len(source)) for source in self.sources))

    def only(self, numbers: Sequence[int]) -> SampleSet:
        """Other samples from the same files, by their numbers among all that were given."""
        other = copy.copy(self)
        other._chosen, other._kept, other._room = numbers, {}, _KEPT_BYTES
        return other

    def numbers(self, start: int, count: int) -> list[int]:
        """Those of `count` samples from `start` on, among all that were given."""
        return [self._chosen[(start + slot) % len(self)] for slot in range(count)]

    def capacities(self, shapes: Mapping[str, Shape]) -> list[int]:
        """How many samples a batch of these shapes takes from each source that has several."""
        return [source.capacity(shapes) for source in self.sources if len(source) > 1]

    @cached_property
    def token_counts(self) -> list[int]:
        """The length of each given sample, if sentences are all that the model takes."""
        return self.sources[0].token_counts() if len(self.sources) == 1 and not self.seeded else []

    def labels(self, start: int, slots: int) -> list[str]:
        """The id of what `batch` puts in each slot."""
        if not self.sources:
            return ["seeded"] * slots
        source = max(self.sources, key=len)
        ids = [source.sample(index).id for index in self.numbers(start, slots)]
        if not source.varies_repeats:
            return ids
        return [name if slot < len(self) else f"{name} (view {slot // len(self)})" for slot, name in enumerate(ids)]

    def caveats(self, largest_batch: int) -> list[str]:
        """What makes these samples weaker evidence than they might seem."""
        found = []
        if self.seeded and not self.inputs.options.noise:
            found.append(
                f"{quoted(self.seeded)} had no samples and got seeded random values. That is weaker evidence than "
                "real data. Add samples to the recipe."
            )
        if len(self) < self.given and not self.inputs.signature.state:  # whole sequences are checked too
            found.append(f"only {len(self)} of the {self.given} samples were checked. Raise samples.limit for more.")
        if self.sources and len(self) < largest_batch and not any(source.varies_repeats for source in self.sources):
            found.append(f"there are only {len(self)} samples, so some repeat in a batch of {largest_batch}.")
        return found + [warning for source in self.sources for warning in source.warnings()]

    def _open(self, files: Mapping[str, Sequence[Sample]], npz: Path | None) -> list[Source]:
        """Beside other files, the arrays feed the inputs that they are named after, and the files feed the rest."""
        inputs, arrays = self.inputs, []
        if inputs.signature.state and (files or npz):
            return [open_stateful(inputs, files, npz, self._model)]
        if npz:
            # What follows from a photo or a sentence is derived, even if the file has it.
            names, meanings = npz_names(npz), inputs.signature.inputs
            derived = [
                name for name in self._derived if name not in names or (files and meanings[name].source not in names)
            ]
            if not files or set(names) - set(derived):
                arrays = [load_arrays(npz, inputs.without(derived), partial=bool(files))]
                inputs = inputs.without(arrays[0].inputs)
                arrays = [one for one in arrays if one.inputs]  # passes may have fixed every input that it has
        sources: list[Source] = []
        for key, samples in files.items():
            try:
                sources.append(FILE_KINDS[key].open(inputs, samples))
            except InputError as error:
                error.key = error.key or ("samples", key)
                raise
        counts = {key: len(source) for key, source in zip(files, sources, strict=True) if not source.is_shared}
        for key in counts:  # a recipe's photos and sentences need not be as many
            require_equal_lengths({key: counts[key], **{str(npz): len(one) for one in arrays}})
        return [*sources, *arrays]

    def _next_batch(self, start: int, profiles: Sequence[Profile]) -> tuple[list[int], dict[str, Shape]]:
        """The samples that go together from `start` on, and their shapes in the first profile that admits them."""
        first = self._chosen[start]

        def resizes(profile: Profile) -> bool:
            return any(source.resizes(first % len(source), profile) for source in self.sources)

        several = [source for source in self.sources if len(source) > 1]
        for profile in sorted(profiles, key=resizes):
            room = min((source.capacity({n: profile[n].opt for n in source.inputs}) for source in several), default=1)
            numbers = list(self._chosen[start : start + (1 if self.inputs.signature.mixes_samples else room)])
            count = min((source.alike(numbers, profile) for source in several), default=1)
            for together in (numbers[:count], numbers[:1]):
                shapes = self._shapes(together, profile)
                if all(profile[name].admits(shape) for name, shape in shapes.items()):
                    return together, shapes
        raise InputError(self._beyond_profiles(first, profiles))

    def _shapes(self, numbers: Sequence[int], profile: Profile) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        for source in self.sources:
            shapes |= source.shapes_for([number % len(source) for number in numbers], profile)
        for source in self._shared:
            shapes |= source.shapes_for(range(len(source)), profile)
        meanings = self.inputs.signature.inputs
        for name in self._derived:
            if name not in shapes and (origin := meanings[name].source):
                rows = shapes[origin][meanings[origin].batch_axis or 0]
                shapes[name] = tuple(rows if size == -1 else size for size in meanings[name].shape)
        return shapes

    def _beyond_profiles(self, number: int, profiles: Sequence[Profile]) -> str:
        for source in self.sources:
            if reason := source.why_too_large(number % len(source), profiles):
                return reason
        limits, remedy = [], ", or cut long text with samples.max_length" if self.sample(number).text else ""
        for profile in profiles:
            shapes = self._shapes([number], profile)
            name = next(name for name, shape in shapes.items() if not profile[name].admits(shape))
            own, low, high = map(format_shape, (shapes[name], profile[name].min, profile[name].max))
            limits.append(f'"{name}" is {own}, and a profile takes from {low} to {high}')
        return (
            f"{self.sample(number).id} fits none of the engine's profiles: {'; '.join(dict.fromkeys(limits))}. "
            f"Widen profiles in the recipe{remedy}, and run it again."
        )

    def _joined(self, parts: Sequence[Batch], shapes: Mapping[str, Shape]) -> Batch:
        """One batch from those of the sources, with the inputs that follow from them."""
        rows = zip(*(part.samples for part in parts if part.samples), strict=False)
        shared = [source.read(range(len(source)), shapes) for source in self._shared]
        feeds = {name: values for part in (*parts, *shared) for name, values in part.feeds.items()}
        batch, signature = Batch([reduce(Sample.beside, row) for row in rows], feeds), self.inputs.signature
        for name in (name for name in self._derived if name not in feeds):
            meaning = signature.inputs[name]
            feeds[name] = DERIVED_KINDS[meaning.kind].derive(signature, name, batch, shapes[name]).astype(meaning.dtype)
        return replace(batch, feeds={name: feeds[name] for name in signature.inputs})


def _read(source: Source, numbers: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
    """A source that has fewer samples than the others starts again."""
    return source.read([number % len(source) for number in numbers], shapes)
