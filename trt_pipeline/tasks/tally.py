"""Counting the answers that each class loses, since a share of all answers hides a rare class that loses every one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import PrivateAttr

from trt_pipeline.records.comparison import Comparison
from trt_pipeline.shapes import Array

# Of n answers, chance loses up to a multiple of the square root of n beyond the usual share. These are the multiples.
#: Answers that are independent, and whose near ties were excused. It is two standard deviations or more.
CHANCE_OF_CLEAR_ANSWERS = 1.0
#: Answers that may be near ties, or objects in one photo.
CHANCE_OF_ANSWERS = 1.5
#: Positions of a map, which flip along a region's edge. A speck of nine may vanish.
CHANCE_OF_POSITIONS = 3.0


@dataclass(frozen=True)
class WorstClass:
    index: int
    given: int
    lost: int
    #: The share of its answers that it keeps, counting as kept those that chance may lose.
    kept: float


@dataclass(frozen=True)
class Tally:
    """For pairs of a batch's row and a class: how often the reference gives it, and how many of those were lost."""

    rows: Array
    classes: Array
    given: Array
    lost: Array
    #: How many rows the batch has.
    slots: int
    chance: float

    def only(self, wanted: Sequence[bool]) -> Tally:
        """`wanted` has an entry for each sample. An output without a row for each sample stays whole."""
        keep = np.array(wanted)[self.rows] if len(wanted) == self.slots else slice(None)
        return replace(self, **{name: getattr(self, name)[keep] for name in ("rows", "classes", "given", "lost")})


class Tallied(Comparison):
    """A comparison with the tally that pooling needs. It is stored as a plain one."""

    _tally: Tally = PrivateAttr()

    @classmethod
    def of(cls, comparison: Comparison, tally: Tally) -> Tallied:
        result = cls(**dict(comparison))
        result._tally = tally
        return result

    @property
    def tally(self) -> Tally:
        return self._tally


def tally_answers(rows: Array, classes: Array, lost: Array, slots: int, chance: float) -> Tally:
    """The arrays have an entry for each answer: its row, the reference's class, and whether that was lost."""
    names, numbers = np.unique(classes, return_inverse=True)
    width = max(len(names), 1)
    pairs, places = np.unique(rows * width + numbers, return_inverse=True)
    return Tally(pairs // width, names[pairs % width], np.bincount(places), np.bincount(places, lost), slots, chance)


def worst_class(tallies: Sequence[Tally]) -> WorstClass | None:
    if not any(len(tally.classes) for tally in tallies):
        return None
    classes, places = np.unique(np.concatenate([tally.classes for tally in tallies]), return_inverse=True)
    given = np.bincount(places, np.concatenate([tally.given for tally in tallies]))
    lost = np.bincount(places, np.concatenate([tally.lost for tally in tallies]))
    kept = 1 - (lost - max(tally.chance for tally in tallies) * np.sqrt(given)) / given
    worst = int(kept.argmin())
    return WorstClass(int(classes[worst]), int(given[worst]), int(lost[worst]), min(float(kept[worst]), 1.0))
