"""Changing one thing at a time, combining what helped, and naming a winner only if it beats the base twice.

The best of many timings is partly the luckiest. So the first timings only choose finalists, and fresh ones decide.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from trt_pipeline.nightly.shift import TIE, Shift
from trt_pipeline.records.tuning import Candidate
from trt_pipeline.tuning.variants import Change, Variant

#: The chance of naming a winner among equals.
_RISK = 0.025
#: The chance of taking a change that does nothing into a combination, which costs only a build.
_SCREENING_RISK = 0.1
_FINALISTS = 3


@dataclass(frozen=True)
class Race:
    """A candidate timed in turns with the base."""

    shift: Shift
    within_budget: bool = True
    base_within_budget: bool = True


class Lab(Protocol):
    def prepare(self, variant: Variant) -> Candidate:
        """Check and build it, and verify it if there is a GPU. Each variant is prepared once."""

    def race(self, variant: Variant, *, final: bool) -> Race | None:
        """For a variant that passed. A `final` is timed afresh. `None` if it could not be timed."""


def find_winner(lab: Lab, changes: Sequence[Change]) -> Variant:
    """The builder's options go last, on top of the best graph."""
    races: dict[Variant, Race] = {(): Race(Shift(0, 0, math.inf, 0))}
    leader = _climb(lab, (), [change for change in changes if not change.is_build_only], races)
    _climb(lab, leader, [change for change in changes if change.is_build_only], races)

    hopeful = [v for v, race in races.items() if v and race.within_budget and race.shift.value < _bar(race, 0.5)]
    finalists = sorted(hopeful, key=lambda variant: races[variant].shift.value)[:_FINALISTS]
    proven = {}
    for variant in finalists:
        final = lab.race(variant, final=True)
        if final and final.within_budget and final.shift.value < _bar(final, _RISK / len(finalists)):
            proven[variant] = (races[variant].shift.value + final.shift.value) / 2
    best = min(proven.values(), default=0)
    return min((v for v, value in proven.items() if value <= best + TIE), key=lambda v: (len(v), proven[v]), default=())


def prepare_all(lab: Lab, changes: Sequence[Change]) -> None:
    """Without a GPU. A GPU host has no samples to combine graphs with, so the leanest are combined here."""

    def work(candidate: Candidate) -> tuple[int, int, int]:
        return candidate.copies_to_host or 0, candidate.bytes_moved or 0, candidate.kernels or 0

    passed = {change: made for change in changes if (made := lab.prepare((change,))).status == "passed"}
    lean: dict[str, Change] = {}
    for change in sorted(passed, key=lambda change: work(passed[change])):
        # Counts cannot show what a fixed shape or a narrower type gains.
        is_lean = change.dimension == "profiles" or work(passed[change]) < work(lab.prepare(()))
        if is_lean and change.dimension != "precision" and not change.is_build_only:
            lean.setdefault(change.dimension, change)
    precisions: list[Variant] = [(change,) for change in passed if change.dimension == "precision"]
    for start in [(), *precisions]:
        lab.prepare((*start, *lean.values()))


def _climb(lab: Lab, start: Variant, changes: Sequence[Change], races: dict[Variant, Race]) -> Variant:
    """Each change is tried on `start` alone. Then those that helped are added in turn, and kept if they still help."""

    def helps(variant: Variant, over: Variant, risk: float) -> bool:
        if (
            variant not in races
            and lab.prepare(variant).status == "passed"
            and (race := lab.race(variant, final=False))
        ):
            races[variant] = race
        if variant not in races:
            return False
        new, old = races[variant].shift, races[over].shift
        return new.value < old.value - math.hypot(new.margin(risk), old.margin(risk))

    helpful = [change for change in changes if helps((*start, change), start, _SCREENING_RISK)]
    leader = start
    for change in sorted(helpful, key=lambda change: races[(*start, change)].shift.value):
        if all(change.dimension != other.dimension for other in leader) and helps((*leader, change), leader, 0.5):
            leader = (*leader, change)
    return leader


def _bar(race: Race, risk: float) -> float:
    """What a shift must be under to beat the base. A base that misses the budget is beaten by any that meets it."""
    return -max(race.shift.margin(risk), TIE) if race.base_within_budget else math.inf
