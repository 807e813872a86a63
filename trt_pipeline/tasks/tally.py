"""Counting the answers that each class loses, since a share of all answers hides a rare class that loses every one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import PrivateAttr

from trt_pipeline.records.comparison import Comparison
from trt_pipeline.shapes import Array

#: Of n answers, chance loses up to a multiple of the square root of n beyond the usual share. Where they are
#: independent and near ties were excused, it is this multiple, which is two standard deviations or more.
CHANCE = 1.0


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
    #: Like `CHANCE`, for these answers.
    chance: float

    def only(self, wanted: Sequence[bool]) -> Tally:
        """`wanted` has an entry for each sample. An output without a row for each sample stays whole."""
        keep = np.array(wanted)[self.rows] if len(wanted) == self.slots else slice(None)
        return replace(self, **{name: getattr(self, name)[keep] for name in ("rows", "classes", "given", "lost")})

    def merged(self) -> Tally:
        """With one entry for each pair."""
        names, numbers = np.unique(self.classes, return_inverse=True)
        width = max(len(names), 1)
        pairs, places = np.unique(self.rows * width + numbers, return_inverse=True)
        given, lost = np.bincount(places, self.given), np.bincount(places, self.lost)
        return replace(self, rows=pairs // width, classes=names[pairs % width], given=given, lost=lost)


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
    # A map's millions of answers come in long runs, which are far quicker to sort.
    changes = np.ones(len(rows), bool)
    changes[1:] = (rows[1:] != rows[:-1]) | (classes[1:] != classes[:-1])
    starts = np.flatnonzero(changes)
    given, lost = np.diff(starts, append=len(rows)), np.add.reduceat(lost, starts, dtype=np.int64)
    return Tally(rows[starts], classes[starts], given, lost, slots, chance).merged()


def worst_class(tallies: Sequence[Tally]) -> WorstClass | None:
    if not any(len(tally.classes) for tally in tallies):
        return None
    classes, places = np.unique(np.concatenate([tally.classes for tally in tallies]), return_inverse=True)
    given = np.bincount(places, np.concatenate([tally.given for tally in tallies]))
    lost = np.bincount(places, np.concatenate([tally.lost for tally in tallies]))
    kept = 1 - (lost - max(tally.chance for tally in tallies) * np.sqrt(given)) / given
    worst = int(kept.argmin())
    return WorstClass(int(classes[worst]), int(given[worst]), int(lost[worst]), min(float(kept[worst]), 1.0))
