"""A label map as an answer about a photo, and its mIoU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image
from pydantic import JsonValue

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.files import read_mask
from trt_pipeline.records.placement import Placement, Size
from trt_pipeline.shapes import Array
from trt_pipeline.tasks.answers import Answer, ClassNames, class_name
from trt_pipeline.tasks.drawing import class_colour
from trt_pipeline.tasks.maps import on_photo, whole
from trt_pipeline.tasks.scoring import SummingScorer, Truth, require_same_aspect

#: In a mask of up to 255 classes, the pixels that have no label.
IGNORED = 255
_UNSEEN = -1
_OPACITY = 0.5


@dataclass(frozen=True)
class Segments(Answer):
    #: `[C,H,W]` scores, or `[H,W]` classes.
    values: Array
    placement: Placement | None = None

    def placed(self, placement: Placement) -> Segments:
        return replace(self, placement=placement)

    def classes_at(self, size: Size) -> Array:
        """The class of each pixel of the photo. Scores are resized before the best is picked."""
        if self.values.ndim == 2:
            return on_photo(self.values, self._placement, size, _UNSEEN, smooth=False).astype(np.int32)
        classes, best = np.full(size[::-1], _UNSEEN, np.int32), np.full(size[::-1], -np.inf, np.float32)
        for index, plane in enumerate(self.values):  # one at a time, as a photo may have millions of pixels
            scores = on_photo(plane, self._placement, size, -np.inf)
            np.copyto(classes, index, where=scores > best)
            np.fmax(best, scores, out=best)
        return classes

    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        found = self._shares.items()
        return {"segments": [{"class": i, "name": class_name(i, names), "share": share} for i, share in found]}

    def lines(self, names: ClassNames) -> list[str]:
        return [f"{share:6.1%}  {class_name(index, names)}" for index, share in self._shares.items()]

    def caption(self, names: ClassNames) -> str:
        largest = list(self._shares.items())[:3]
        return ", ".join(f"{class_name(index, names)} {share:.0%}" for index, share in largest)

    def paint(self, picture: Image.Image, zoom: float) -> None:
        """Class 0 is left clear, as it is mostly the background."""
        classes = self.classes_at(picture.size)
        colours = Image.fromarray(_palette(classes.max() + 1)[classes.clip(0)])
        picture.paste(colours, mask=Image.fromarray(((classes > 0) * _OPACITY * 255).astype(np.uint8)))

    def files(self) -> Iterator[Image.Image]:
        """The mask, in the form that `evaluate` reads."""
        if self._classes.max() >= IGNORED:
            yield Image.fromarray(self._classes.astype(np.uint16))
            return
        mask = Image.fromarray(self._classes.astype(np.uint8))
        mask.putpalette(_palette(IGNORED + 1).tobytes())
        yield mask

    def change(self, other: Answer) -> float:
        assert isinstance(other, Segments)
        size = self.values.shape[-1], self.values.shape[-2]
        return float(np.mean(self.classes_at(size) != other.classes_at(size)))

    @property
    def _placement(self) -> Placement:
        return self.placement or whole((self.values.shape[-1], self.values.shape[-2]))

    @cached_property
    def _classes(self) -> Array:
        return self.classes_at(self._placement.original)

    @cached_property
    def _shares(self) -> dict[int, float]:
        """The largest first."""
        counts = np.bincount(self._classes[self._classes >= 0])
        order = np.argsort(-counts, kind="stable")
        return {int(index): float(counts[index] / self._classes.size) for index in order if counts[index]}


def _palette(classes: int) -> Array:
    return np.array([(0, 0, 0), *map(class_colour, range(1, classes))], np.uint8)


class MeanIoU(SummingScorer):
    """Each class's intersection and union are summed over all photos, as in Pascal VOC and Cityscapes."""

    main = "miou"

    def __init__(self, classes: int) -> None:
        super().__init__()
        self._classes = classes

    def count(self, truth: Truth, answer: Answer) -> Array:
        assert isinstance(answer, Segments) and answer.placement and truth.file
        wanted = read_mask(truth.file)
        size = wanted.shape[1], wanted.shape[0]
        require_same_aspect(truth.file, size, answer.placement.original)
        labelled = wanted != (IGNORED if self._classes <= IGNORED else 0xFFFF)
        wanted, got = wanted[labelled], answer.classes_at(size)[labelled]
        if wanted.size and wanted.max() >= self._classes:
            raise InputError(
                f"{truth.file} has the value {wanted.max()}, and the model's classes run from 0 to "
                f"{self._classes - 1}. Give each pixel its class's number, or {IGNORED} to leave it out."
            )
        both, ours, theirs = (
            np.bincount(pixels, minlength=self._classes)[: self._classes]
            for pixels in (got[got == wanted], got[got >= 0], wanted)
        )
        return np.stack([both, ours + theirs - both])

    def of_totals(self, totals: Array) -> dict[str, float]:
        return {"miou": float(np.mean(list(_by_class(totals).values()) or 0))}

    def by_class(self) -> dict[int, float]:
        return _by_class(self.totals)


def _by_class(totals: Array) -> dict[int, float]:
    both, either = totals
    return {int(index): float(both[index] / either[index]) for index in np.flatnonzero(either)}
