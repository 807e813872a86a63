"""How a detector's outputs hold its boxes and scores."""

from __future__ import annotations

from typing import Any, Literal

from trt_pipeline.schema import Record
from trt_pipeline.shapes import Tensors

#: `corner_size` is the top left corner, then width and height.
BoxFormat = Literal["corners", "centre", "corner_size"]
#: What rides along with the boxes. Flat outputs have these names, and padded ones `detection_` before them.
Extra = Literal["masks", "keypoints", "angles"]


class Part(Record):
    """A tensor that has a row for each box."""

    tensor: str
    channel_axis: int | None = 2
    """2 for `[B,N,channels]`, 1 for `[B,channels,N]`, and null for `[B,N]`."""
    width: int | None = None
    """Its number of channels, if that is fixed."""


class ImageInput(Record):
    """The input that the boxes lie in."""

    name: str
    height_axis: int
    size: tuple[int, int] | None = None
    """Its height and width, if they are fixed."""

    def size_in(self, feeds: Tensors) -> tuple[int, int] | None:
        if self.size or self.name not in feeds:
            return self.size
        height, width = feeds[self.name].shape[self.height_axis :][:2]
        return height, width


class Head(Record):
    """Side by side, the parts make one table. A row has a box, perhaps an objectness, its scores, and any extras."""

    parts: tuple[Part, ...]
    needs_nms: bool = True
    """If not, each row is one object at most, as DETR's queries are."""
    box_format: BoxFormat = "centre"
    y_first: bool = False
    normalised: bool = False
    """Coordinates run from 0 to 1 across the image."""
    strides: tuple[int, ...] = ()
    """Of each level, if boxes are still offsets from their cell and logarithms of their size, as YOLOX gives them."""
    objectness: bool = False
    labelled: bool = False
    """One score and a class label take the place of a score for each class."""
    activation: Literal["none", "sigmoid", "softmax"] = "none"
    """What turns its logits into scores. The last class of a softmax is "no object"."""
    classes: int | None = None
    """How many channels of scores there are, if not all that are nothing else."""
    extras: Literal["none", "masks", "keypoints", "angles", "unknown"] = "none"
    extra_channels: int = 0
    keypoint_shape: tuple[int, int] | None = None
    prototypes: str | None = None
    because: dict[str, str] = {}
    """What settled each field, such as `the metadata`. The others are open to evidence."""

    @property
    def tensors(self) -> list[str]:
        return [part.tensor for part in self.parts]

    @property
    def width(self) -> int | None:
        widths = [part.width or 0 for part in self.parts]
        return sum(widths) if all(widths) else None

    @property
    def score_channels(self) -> slice:
        first, count = 4 + self.objectness, 1 if self.labelled else self.classes
        if count is None and self.width:
            return slice(first, self.width - self.extra_channels)
        return slice(first, first + count if count else -self.extra_channels or None)

    @property
    def class_count(self) -> int | None:
        channels = self.score_channels
        if self.labelled or not (self.classes or self.width):
            return None
        count = int(channels.stop - channels.start)
        return count - 1 if self.activation == "softmax" else count

    @property
    def extra_shape(self) -> tuple[int, ...]:
        """For one box."""
        return self.keypoint_shape or (() if self.extras == "angles" else (self.extra_channels,))

    def settled(self, because: str, **fields: Any) -> Head:
        return self.model_copy(update={**fields, "because": self.because | dict.fromkeys(fields, because)})
