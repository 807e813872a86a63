"""Ranges for the dynamic axes, chosen from the sizes that the model is seen to run at."""

from __future__ import annotations

from dataclasses import dataclass

from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.shapes import Shape, TensorSpec

_BATCHES = (1, 4, 8)
_IMAGE_SIDES = (224, 256, 320, 384, 512, 640)
_LENGTHS = (8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Ranges:
    """Smallest, optimal and largest sizes."""

    #: For every first axis that is dynamic.
    batches: tuple[int, int, int]
    #: For every other dynamic axis.
    sizes: tuple[int, int, int]
    #: Why the model did not run at any of the sizes tried, if it did not.
    problem: str = ""


def is_image(spec: TensorSpec) -> bool:
    picture = len(spec.shape) == 4 and (spec.shape[1] in (-1, 1, 3) or spec.shape[3] in (1, 3))
    return picture and spec.shape[3] != 4 and (spec.dtype == "uint8" or "float" in spec.dtype)


def shape_at(spec: TensorSpec, batch: int, size: int) -> Shape:
    # Hugging Face's exporter leaves even the channels of an image dynamic.
    channels = {1: 3} if is_image(spec) and spec.shape[3] not in (1, 3) else {}
    chosen = {0: batch} | channels
    return tuple(chosen.get(axis, size) if own == -1 else own for axis, own in enumerate(spec.shape))


def shapes_at(model: Model, batch: int, size: int) -> dict[str, Shape]:
    return {spec.name: shape_at(spec, batch, size) for spec in specs(model.graph.inputs)}


def choose_ranges(model: Model) -> Ranges:
    inputs = specs(model.graph.inputs)
    free = [spec for spec in inputs if -1 in spec.shape[1:]]
    candidates: tuple[int, ...] = _IMAGE_SIDES if any(map(is_image, free)) else _LENGTHS
    try:
        session = Session(model)
    except OracleError as error:
        return Ranges(_BATCHES, (candidates[0], candidates[-1], candidates[-1]), str(error))

    def problem(batch: int, size: int) -> str:
        try:
            session.run(synthetic_feeds(model, shapes_at(model, batch, size)))
        except OracleError as error:
            return str(error)
        return ""

    candidates = candidates if free else candidates[:1]
    smallest = next((size for size in candidates if not problem(1, size)), None)
    if smallest is None:
        return Ranges(_BATCHES, (candidates[0], candidates[-1], candidates[-1]), problem(1, candidates[0]))
    largest = next(size for size in reversed(candidates) if size == smallest or not problem(1, size))
    batches = (1, 1, 1) if problem(2, smallest) else _BATCHES
    return Ranges(batches, (smallest, largest, largest))
