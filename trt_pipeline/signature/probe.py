"""Running a model to learn what its declared shapes do not say: which sizes it takes, and what an input does."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Shape, Tensors

#: The size of each dynamic axis, by its name in the signature.
Sizes = Mapping[str, int]

IMAGE_SIDES = (224, 256, 320, 384, 512, 640)
LENGTHS = (8, 16, 32, 64, 128)
#: Text recognisers take lines of one height. PP-OCR's was trained at 48 but runs at 32 too, so 48 comes first.
_LINES = [(height, 320) for height in (48, 32, 64)]


@dataclass
class Probe:
    model: Model
    signature: Signature
    #: Makes inputs of the given shapes. By default they are seeded.
    feed: Callable[[Mapping[str, Shape]], Tensors] | None = None
    #: Why the model failed on the first inputs that it could not take.
    problem: str = ""

    @cached_property
    def batch(self) -> str | None:
        """The name of the batch axis, if it is dynamic."""
        return next(filter(None, (meaning.batch_name for meaning in self.signature.inputs.values())), None)

    @cached_property
    def axes(self) -> list[str]:
        """The names of the other dynamic axes, but for an image's channels."""
        images = image_settings(self.signature)
        names = (
            axis
            for name, meaning in self.signature.inputs.items()
            for axis, size in zip(
                meaning.axes, images[name].shape(meaning.shape) if name in images else meaning.shape, strict=True
            )
            if size == -1
        )
        return [axis for axis in dict.fromkeys(names) if axis and axis != self.batch]

    @cached_property
    def sides(self) -> dict[str, int]:
        """The dynamic axes that are an image's height, 0, or its width, 1."""
        found: dict[str, int] = {}
        for name, settings in image_settings(self.signature).items():
            axes = self.signature.inputs[name].axes
            found |= {axis: side for side, at in enumerate(settings.side_axes) if (axis := axes[at])}
        return found

    def shapes(self, sizes: Sizes, batch: int = 1) -> dict[str, Shape]:
        images, shapes = image_settings(self.signature), {}
        for name, meaning in self.signature.inputs.items():
            pairs = zip(meaning.axes, meaning.shape, strict=True)
            shape = tuple(
                size if axis is None else batch if axis == self.batch else sizes.get(axis, size) for axis, size in pairs
            )
            shapes[name] = images[name].shape(shape) if name in images else shape
        return shapes

    def feeds(self, sizes: Sizes, batch: int = 1) -> Tensors:
        shapes = self.shapes(sizes, batch)
        return self.feed(shapes) if self.feed else synthetic_feeds(self.model, shapes)

    def run(self, feeds: Tensors) -> Tensors | None:
        try:
            return self._session.run(feeds) if self._session else None
        except OracleError as error:
            self.problem = self.problem or str(error)
            return None

    def takes(self, sizes: Sizes, batch: int = 1) -> bool:
        return self.run(self.feeds(sizes, batch)) is not None

    def find_sizes(self, known: Sizes | None = None) -> Sizes | None:
        """Small sizes that the model takes, for the axes that are not `known`."""
        unknown = [axis for axis in self.axes if axis not in (known or {})]
        lengths = [axis for axis in unknown if axis not in self.sides]
        pictures = [(side, side) for side in IMAGE_SIDES] + _LINES if len(lengths) < len(unknown) else [(0, 0)]
        for picture, others in itertools.product(pictures, _lengths(lengths)):
            sizes = {axis: picture[side] for axis, side in self.sides.items()} | others | dict(known or {})
            if self.takes(sizes):
                return sizes
        return None

    @cached_property
    def _session(self) -> Session | None:
        try:
            return Session(self.model, literal=True)
        except OracleError as error:
            self.problem = str(error)
            return None


def _lengths(axes: list[str]) -> Iterator[dict[str, int]]:
    """All alike, or one as long as two others, as a decoder's mask covers its past and its new tokens."""
    smallest = dict.fromkeys(axes, LENGTHS[0])
    yield smallest
    for axis, extra in itertools.product(axes if axes[1:] else (), (LENGTHS[0], 1)):
        yield smallest | {axis: LENGTHS[0] + extra}
    yield from (dict.fromkeys(axes, length) for length in LENGTHS[1:] if axes)
