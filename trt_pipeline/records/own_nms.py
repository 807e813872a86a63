"""Where the outputs of a model with its own NMS hold its detections."""

from __future__ import annotations

import re

from trt_pipeline.errors import InputError
from trt_pipeline.records.head import BoxFormat, Extra
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors


class Columns(Record):
    """A part of a tensor that has `width` values for each detection."""

    tensor: str
    width: int
    start: int
    stop: int

    def of(self, values: Tensors) -> Array:
        return values[self.tensor].reshape(-1, self.width)[:, self.start : self.stop]

    def holds(self, other: Columns) -> bool:
        return other.tensor == self.tensor and self.start <= other.start < self.stop

    def __str__(self) -> str:
        part = str(self.start) if self.stop == self.start + 1 else f"{self.start}:{self.stop}"
        return self.tensor if self.stop - self.start == self.width else f"{self.tensor}[{part}]"

    @classmethod
    def parse(cls, text: str, count: int, outputs: Tensors, key: str) -> Columns:
        """`y[0:4]`, `y[4]`, or `y` for all of it."""
        found = None if text in outputs else re.fullmatch(r"(.+)\[ *(\d*) *(?:(:) *(\d+) *)?\]", text)
        name = found[1] if found else text
        if name not in outputs:
            raise InputError(
                f'"{name}" is not among the outputs that follow the NMS: {", ".join(outputs)}.', key=(key,)
            )
        width = outputs[name].shape[-1] if found or count > 1 else 1
        start = int(found[2] or 0) if found else 0
        stop = int(found[4]) if found and found[3] else start + 1 if found else width
        if stop - start != count or stop > width:
            raise InputError(f'needs {count} of the {width} columns of "{name}", not "{text}".', key=(key,))
        return cls(tensor=name, width=width, start=start, stop=stop)


class Picks(Record):
    """Tensors of the main graph around the node."""

    result: str
    """`[M,3]` rows of image, class and box, or only the box's index if `indices_only`."""
    indices_only: bool
    scores: str
    score_threshold: float | None


class DetectionColumns(Record):
    """Without `scores` or `classes`, the node's own are meant. Without `boxes`, the model gives none."""

    boxes: Columns | None
    box_format: BoxFormat = "corners"
    scores: Columns | None
    classes: Columns | None
    extras: dict[Extra, Columns] = {}
    image: Columns | None = None
    """Each row's image, in a list for the whole batch. Otherwise every image has as many rows."""
    images: int | None = 1
    """How many images the outputs cover. `None` is as many as are fed."""
    first_image_only: bool = False
    """The model takes any batch, but gives the detections of its first image."""
    picks: Picks | None = None
    score_threshold: float | None = None

    @property
    def tensors(self) -> list[str]:
        parts = [
            part.tensor for part in (self.boxes, self.scores, self.classes, self.image, *self.extras.values()) if part
        ]
        return list(dict.fromkeys(parts + ([self.picks.result, self.picks.scores] if self.picks else [])))

    def describe(self) -> str:
        classes = f"classes from {self.classes}" if self.classes else "every class 0"
        extras = "".join(f", {kind} from {part}" for kind, part in self.extras.items())
        scores = self.scores or "the node"
        return f"boxes from {self.boxes} ({self.box_format}), scores from {scores}{extras} and {classes}"
