"""What a model says about one sample, in a form that people and services can use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import JsonValue

from trt_pipeline.shapes import Array

if TYPE_CHECKING:
    from PIL.Image import Image

    from trt_pipeline.inputs.image import Placement
    from trt_pipeline.inputs.source import Sample

ClassNames = Sequence[str]


@dataclass(frozen=True)
class Outline:
    #: `[4,2]`: x and y of each corner, going round.
    corners: Array
    label: str
    category: int


class Answer(ABC):
    @abstractmethod
    def to_json(self, names: ClassNames) -> dict[str, JsonValue]: ...

    @abstractmethod
    def lines(self, names: ClassNames) -> list[str]:
        """For a table in a terminal."""

    def caption(self, names: ClassNames) -> str:
        """A few words for below a picture."""
        return ""

    def about(self, sample: Sample) -> Answer:
        """In the terms of the user's own photo or text."""
        answer = self if sample.tokens is None else self.unpadded(sample.tokens)
        return answer.placed(sample.placement) if sample.placement else answer

    def placed(self, placement: Placement) -> Answer:
        """With its coordinates in the pixels of the photo that the input was made from."""
        return self

    def unpadded(self, tokens: range) -> Answer:
        """With only what belongs to these tokens of the padded row."""
        return self

    def outlines(self, names: ClassNames) -> list[Outline]:
        return []

    def paint(self, picture: Image, zoom: float) -> None:
        """Draw what outlines cannot show, on a picture that has `zoom` pixels to each of the answer's."""
        return

    def files(self) -> Iterable[Image | Array]:
        """What `infer` saves of it, one for each of `Task.files`."""
        return ()

    def change(self, other: Answer) -> float:
        """How much another answer of the same kind differs, to rank samples by. 0 is not at all."""
        return 0.0


def class_name(index: int, names: ClassNames) -> str:
    return names[index] if 0 <= index < len(names) else f"class {index}"
