"""Which batches to try: every corner of every profile, and every sample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import overload

from trt_pipeline.samples.sample_set import SampleSet
from trt_pipeline.shapes import Array, Point, Profile, Shape, Tensors, shapes_at


@dataclass(frozen=True)
class Case:
    name: str
    profile: int
    shapes: dict[str, Shape]
    #: The number of the sample in the first slot.
    start: int

    @property
    def slots(self) -> int:
        return max(batch_size(self.shapes), 1)

    def feeds(self, samples: SampleSet) -> dict[str, Array]:
        return samples.batch(self.shapes, self.start)


def batch_size(shapes: Mapping[str, Shape]) -> int:
    """The first axis of the input with the most axes."""
    longest: Shape = max(shapes.values(), key=len, default=())
    return longest[0] if longest else 1


def sample_count(feeds: Tensors) -> int:
    return max(batch_size({name: values.shape for name, values in feeds.items()}), 1)


def corner_cases(profiles: Sequence[Profile]) -> list[Case]:
    """Each profile's distinct optimal, smallest and largest shapes, each going on with the next samples."""
    cases: list[Case] = []
    points: tuple[Point, ...] = ("opt", "min", "max")
    for number, profile in enumerate(profiles):
        for point in points:
            shapes = shapes_at(profile, point)
            if not any(case.profile == number and case.shapes == shapes for case in cases):
                cases.append(Case(f"profile{number}-{point}", number, shapes, sum(case.slots for case in cases)))
    return cases


def sweep_cases(profiles: Sequence[Profile], samples: SampleSet, start: int = 0) -> list[Case]:
    """The samples from number `start` on, at the first profile's optimal shape."""
    shapes = shapes_at(profiles[0], "opt")
    step = max(batch_size(shapes), 1)
    return [Case(f"samples-{first}", 0, shapes, first) for first in range(start, len(samples), step)]


def all_cases(profiles: Sequence[Profile], samples: SampleSet) -> list[Case]:
    corners = corner_cases(profiles)
    return corners + sweep_cases(profiles, samples, start=sum(case.slots for case in corners))


@dataclass(frozen=True)
class Batches(Sequence[Tensors]):
    """The cases' feeds, made on demand so that memory does not grow with their number."""

    cases: Sequence[Case]
    samples: SampleSet

    def __len__(self) -> int:
        return len(self.cases)

    @overload
    def __getitem__(self, index: int) -> Tensors: ...
    @overload
    def __getitem__(self, index: slice) -> Batches: ...
    def __getitem__(self, index: int | slice) -> Tensors | Batches:
        if isinstance(index, slice):
            return Batches(self.cases[index], self.samples)
        return self.cases[index].feeds(self.samples)
