"""Placing the labels of boxes in a picture so that none covers another."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

#: How many letters' heights fit across a picture.
_EMS_ACROSS = 19
#: A line's height and a Latin letter's usual width, in ems. The page makes each label exactly as wide as reckoned.
_LINE, _LETTER = 1.3, 0.54
_MOST_LABELS, _MOST_LETTERS = 12, 18


@dataclass(frozen=True)
class Box:
    """In the pixels of the shrunken picture, before it is turned about its first corner."""

    x: float
    y: float
    width: float
    height: float
    degrees: float
    label: str


@dataclass(frozen=True)
class Label:
    """From its top left corner."""

    text: str
    x: float
    y: float
    width: float
    height: float

    def overlaps(self, other: Label) -> bool:
        across = self.x < other.x + other.width and other.x < self.x + self.width
        return across and self.y < other.y + other.height and other.y < self.y + self.height


def font_size(size: tuple[int, int]) -> float:
    return min(size[0] / _EMS_ACROSS, size[1] / _LINE)


def place_labels(boxes: Iterable[Box], size: tuple[int, int]) -> list[Label]:
    """Each takes the first free place along its box's top or bottom edge. One with none shows only on hovering."""
    em = font_size(size)
    height = _LINE * em
    placed: list[Label] = []
    for box in boxes:
        text = box.label if len(box.label) <= _MOST_LETTERS else f"{box.label[:11]}…{box.label[-6:]}"
        width = em * sum(1 if unicodedata.east_asian_width(letter) in "WF" else _LETTER for letter in text)
        bottom, right = box.y + box.height, box.x + box.width
        places = (
            Label(text, min(max(x, 0), size[0] - width), min(max(y, 0), size[1] - height), width, height)
            for y in (box.y - height, bottom, box.y, bottom - height)
            for x in (box.x, right - width)
        )
        if free := next((place for place in places if not any(map(place.overlaps, placed))), None):
            placed.append(free)
        if len(placed) == _MOST_LABELS:
            break
    return placed
