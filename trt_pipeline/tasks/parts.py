"""Judging many batches together without letting their mean hide a ruined part: a profile's corner, or a class."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from trt_pipeline.inputs.cases import Case
from trt_pipeline.records.comparison import Comparison, Criteria
from trt_pipeline.tasks.outputs import pool, task_named
from trt_pipeline.tasks.tally import Tallied

ALL_SAMPLES, HELD_OUT = "all samples", "held-out samples"
#: One sample's error may be several times the usual one, so a corner is judged on this many.
_CORNER_SAMPLES = 8

_Batch = tuple[Case, Sequence[Comparison]]


def filled_corners(corners: Sequence[Case], count: int) -> list[Case]:
    """Further batches for the corners that hold few of `count` samples. The first corner has the sweep already."""
    return [
        replace(corner, name=f"{corner.name}-{start}", start=start)
        for corner in corners[1:]
        for start in range(corner.start + corner.slots, corner.start + min(_CORNER_SAMPLES, count), corner.slots)
    ]


def pool_parts(
    cases: Sequence[Case],
    comparisons: Sequence[Sequence[Comparison]],
    criteria: Criteria,
    count: int,
    held_out: Collection[str] = (),
    *,
    batched: bool = True,
) -> dict[str, list[Comparison]]:
    """The verdicts on all `cases` together, and on those of each shape, which take the name of the first.

    There are `count` samples. If some cases are `held_out` of calibration, those must meet the limits by themselves.
    Unless the cases are `batched`, their first axis is the steps of one sample.
    """
    batches = list(zip(cases, comparisons, strict=True))
    by_shape: dict[object, list[_Batch]] = {}
    for batch in batches:
        by_shape.setdefault(tuple(batch[0].shapes.items()), []).append(batch)
    parts = {group[0][0].name: group for group in by_shape.values()} if len(by_shape) > 1 else {}
    name, whole = ALL_SAMPLES, batches
    if held_out:
        parts[ALL_SAMPLES] = batches
        name, whole = HELD_OUT, [batch for batch in batches if batch[0].name in held_out]

    def together(group: Sequence[_Batch]) -> list[Comparison]:
        found = _without_repeats(group, count) if batched else (comparisons for _, comparisons in group)
        return pool(list(found), [case.slots for case, _ in group], criteria)

    def as_part(group: Sequence[_Batch]) -> list[Comparison]:
        samples = min(sum(case.slots for case, _ in group), count)
        return [task_named(criteria, one.output).as_part(one, samples) for one in together(group)]

    return {name: together(whole)} | {part: as_part(group) for part, group in parts.items()}


def _without_repeats(batches: Sequence[_Batch], count: int) -> Iterator[list[Comparison]]:
    """A sample that fills several slots is still one answer of its class."""
    seen: set[int] = set()
    for case, comparisons in batches:
        fresh = []
        for sample in ((case.start + slot) % count for slot in range(case.slots)):
            fresh.append(sample not in seen)
            seen.add(sample)
        yield [Tallied.of(one, one.tally.only(fresh)) if isinstance(one, Tallied) else one for one in comparisons]
