"""What a recogniser is shown of an output, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np
from pydantic import JsonValue

from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.image.settings import ImageSettings, image_settings
from trt_pipeline.records.signature import OutputMeaning, Signature
from trt_pipeline.shapes import Array, Shape, Tensors
from trt_pipeline.signature.heads.clues import Clues, read_clues
from trt_pipeline.signature.outputs.ending import Ending, find_ending
from trt_pipeline.tasks.columns import find_scales
from trt_pipeline.tasks.padding import without_padding

#: A grid that is coarser than this holds features, and not an answer for each place.
_COARSEST_STRIDE, _FEWEST_CELLS = 16, 8


class Support(IntEnum):
    """How well the evidence supports a reading, from the weakest."""

    #: Nothing speaks for it. It is taken only if `check.kinds` says so.
    POSSIBLE = 0
    #: The output stays a plain tensor, which the check also judges as this kind.
    SUGGESTED = 1
    #: Two clues agree, such as the last layer and the name, and neither would do alone.
    CLUES = 2
    VALUES = 3
    STRUCTURE = 4
    METADATA = 5
    RECIPE = 6


@dataclass(frozen=True)
class Reading:
    support: Support
    #: The evidence in a few words, for the manifest and the report.
    because: str = ""
    #: What the kind's task needs to know.
    settings: dict[str, JsonValue] = field(default_factory=dict)


@dataclass(frozen=True)
class Recogniser:
    #: That of a task in `tasks/`.
    kind: str
    #: Gives `None` if the output cannot be of this kind, whatever the recipe says.
    read: Callable[[Evidence], Reading | None]
    #: The kinds of which this is a special case. They give way to it.
    refines: tuple[str, ...] = ()


@dataclass(frozen=True)
class Observed:
    """What is known of the model as a whole."""

    #: With the inputs' kinds and every batch axis decided.
    signature: Signature
    model: Model | None = None
    #: The reference's outputs for some batches of samples. `inspect` has none.
    examples: Sequence[Tensors] = ()
    #: The shapes of those batches' inputs.
    input_shapes: Sequence[Mapping[str, Shape]] = ()
    #: From the recipe or the model's metadata.
    class_names: Sequence[str] = ()
    #: The outputs on whose top class the recipe sets a limit.
    ranked: Sequence[str] = ()
    #: Whether the recipe scores the model on labels.
    labelled: bool = False
    #: Gives the inputs of the first example, if they are at hand.
    feeds: Callable[[], Tensors] = dict

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @cached_property
    def clues(self) -> Clues:
        found = read_clues(self.model, self.signature) if self.model else Clues()
        return found.model_copy(update={"classes": self.classes or None})

    @property
    def image(self) -> tuple[ImageSettings, Shape] | None:
        """The first input that takes images, with its shape in the first example."""
        images = image_settings(self.signature) if self.input_shapes else {}
        return next(((settings, self.input_shapes[0][name]) for name, settings in images.items()), None)

    @property
    def image_size(self) -> tuple[int, int] | None:
        return self.image[0].size(self.image[1]) if self.image else None


@dataclass(frozen=True)
class Evidence:
    """What is known of one output."""

    name: str
    observed: Observed

    @property
    def meaning(self) -> OutputMeaning:
        return self.observed.signature.outputs[self.name]

    @cached_property
    def batches(self) -> list[Array]:
        """Its values without their padding."""
        return [without_padding(outputs, self.name) for outputs in self.observed.examples]

    @cached_property
    def shape(self) -> Shape:
        """-1 where the examples differ. Without examples, as the graph declares it."""
        shapes = [batch.shape for batch in self.batches]
        if not shapes or len({len(shape) for shape in shapes}) > 1:
            return self.meaning.shape
        return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=True))

    @property
    def is_float(self) -> bool:
        return "float" in (self.batches[0].dtype.name if self.batches else self.meaning.dtype)

    @property
    def has_values(self) -> bool:
        return bool(self.batches) and all(batch.size for batch in self.batches)

    @property
    def has_samples_first(self) -> bool:
        """Whether the first axis counts samples, or is the one row of a model that takes one sample."""
        return self.meaning.batch_axis == 0 or (self.meaning.batch_axis is None and self.meaning.shape[:1] == (1,))

    def covers_the_photo(self, channel_axis: int | None) -> bool:
        """Whether its two other axes after the batch are a grid over the image, as nearly as whole cells allow."""
        size = self.observed.image_size
        if not (size and self.has_values and self.has_samples_first):
            return False
        sides = [side for axis, side in enumerate(self.batches[0].shape) if axis not in (0, channel_axis)]
        if len(sides) != 2 or min(size) > _COARSEST_STRIDE * min(sides) or min(sides) < _FEWEST_CELLS:
            return False
        return bool(abs(sides[0] * size[1] / size[0] - sides[1]) <= max(1, size[1] / size[0]))

    @cached_property
    def ending(self) -> Ending:
        return find_ending(self.observed.model, self.name)

    @cached_property
    def width(self) -> int:
        """The length of each sample's vector, or 0 if the output is not one vector of floats for each sample."""
        sizes = [size for size in self.shape[1:] if size != 1]
        return max(sizes[0], 0) if self.is_float and self.has_samples_first and len(sizes) == 1 else 0

    @cached_property
    def rows(self) -> Array:
        """Those vectors, each once however often its sample fills a batch."""
        rows = [batch.reshape(-1, self.width) for batch in self.batches]
        table = np.concatenate([np.empty((0, self.width)), *rows], dtype=np.float64)
        return np.unique(table, axis=0)

    @cached_property
    def columns(self) -> tuple[int | None, dict[int, float]]:
        """The axis of its columns or channels, and the scale of each that is smaller than the others."""
        one_for_each_sample = len(self.shape) == 1 and self.meaning.batch_axis == 0
        return find_scales(self.batches) if self.batches and self.is_float and not one_for_each_sample else (None, {})
