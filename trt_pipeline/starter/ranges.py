"""Ranges for the dynamic axes, chosen from the sizes that the model is seen to run at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.inputs.metadata import text_config
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.shapes import Shape, TensorSpec

_BATCHES = (1, 4, 8)
_IMAGE_SIDES = (224, 256, 320, 384, 512, 640)
_LENGTHS = (8, 16, 32, 64, 128)
#: Tokenizers allow thousands of tokens, which would make every check slow.
_LONGEST = 512


@dataclass(frozen=True)
class Ranges:
    """Smallest, optimal and largest sizes."""

    #: For every first axis that is dynamic.
    batches: tuple[int, int, int]
    #: For every other dynamic axis.
    sizes: tuple[int, int, int]
    #: Why the model did not run at any of the sizes tried, if it did not.
    problem: str = ""
    #: The shapes of the inputs whose samples show one, in place of `sizes`.
    sampled: Mapping[str, tuple[Shape, Shape, Shape]] = field(default_factory=dict)

    def shapes(self, spec: TensorSpec) -> list[Shape]:
        if spec.name not in self.sampled:
            return [shape_at(spec, batch, size) for batch, size in zip(self.batches, self.sizes, strict=True)]
        pairs = zip(self.batches, self.sampled[spec.name], strict=True)
        return [(batch if spec.shape[0] == -1 else spec.shape[0], *shape[1:]) for batch, shape in pairs]

    def example(self, spec: TensorSpec, batch: int) -> Shape:
        """The shape of the samples, or else the smallest."""
        return replace(self, batches=(batch, batch, batch)).shapes(spec)[bool(self.sampled)]


def is_image(spec: TensorSpec) -> bool:
    picture = len(spec.shape) == 4 and (spec.shape[1] in (-1, 1, 3) or spec.shape[3] in (1, 3))
    return picture and spec.shape[3] != 4 and (spec.dtype == "uint8" or "float" in spec.dtype)


def shape_at(spec: TensorSpec, batch: int, size: int) -> Shape:
    # Hugging Face's exporter leaves even the channels of an image dynamic.
    channels = {1: 3} if is_image(spec) and spec.shape[3] not in (1, 3) else {}
    chosen = {0: batch} | channels
    return tuple(chosen.get(axis, size) if own == -1 else own for axis, own in enumerate(spec.shape))


def image_size(shape: Shape) -> tuple[int, int]:
    return (shape[2], shape[3]) if shape[1] in (1, 3) else (shape[1], shape[2])


def with_image_size(spec: TensorSpec, size: tuple[int, int]) -> Shape:
    shape = shape_at(spec, 1, 0)
    first = 2 if shape[1] in (1, 3) else 1
    return tuple(own or size[axis - first] for axis, own in enumerate(shape))


def choose_ranges(model: Model, sampled: Mapping[str, Shape]) -> Ranges:
    """`sampled` has the shapes of the samples. An image keeps its size, and a length gets a range around it."""
    inputs = specs(model.graph.inputs)
    free = [spec for spec in inputs if -1 in spec.shape[1:]]
    candidates: tuple[int, ...] = _IMAGE_SIDES if any(map(is_image, free)) else _LENGTHS
    if candidates is _LENGTHS and (longest := text_config(model.metadata).max_length):
        candidates = (*(length for length in _LENGTHS if length < longest), min(longest, _LONGEST))
    untried = Ranges(_BATCHES, (candidates[0], candidates[-1], candidates[-1]))
    try:
        session = Session(model)
    except OracleError as error:
        return replace(untried, problem=str(error))

    def problem(ranges: Ranges, point: int = 0, batch: int = 1) -> str:
        at_batch = replace(ranges, batches=(batch, batch, batch))
        try:
            session.run(synthetic_feeds(model, {spec.name: at_batch.shapes(spec)[point] for spec in inputs}))
        except OracleError as error:
            return str(error)
        return ""

    def only(size: int) -> Ranges:
        return Ranges(_BATCHES, (size, size, size))

    def with_batches(ranges: Ranges) -> Ranges:
        return replace(ranges, batches=(1, 1, 1)) if problem(ranges, batch=2) else ranges

    exact = replace(only(candidates[0]), sampled={name: (shape, shape, shape) for name, shape in sampled.items()})
    fits = bool(sampled) and not problem(exact)
    if fits and candidates is _IMAGE_SIDES:
        return with_batches(exact)
    candidates = candidates if free else candidates[:1]
    smallest = next((size for size in candidates if not problem(only(size))), None)
    if smallest is None:
        return with_batches(exact) if fits else replace(untried, problem=problem(only(candidates[0])))
    largest = next(size for size in reversed(candidates) if size == smallest or not problem(only(size)))
    usual = largest if candidates is _IMAGE_SIDES else min(largest, _LENGTHS[-1])
    ranges = Ranges(_BATCHES, (smallest, usual, largest))
    if fits:
        around = {
            spec.name: _around(spec, sampled[spec.name], smallest, largest) for spec in free if spec.name in sampled
        }
        ranges = replace(ranges, sampled=around)
        ranges = exact if any(problem(ranges, point) for point in range(3)) else ranges
    return with_batches(ranges)


def _around(spec: TensorSpec, own: Shape, smallest: int, largest: int) -> tuple[Shape, Shape, Shape]:
    low, high = shape_at(spec, 1, smallest), shape_at(spec, 1, largest)
    return tuple(map(min, low, own)), own, tuple(map(max, high, own))
