"""Judging many batches together as `check` will, and finding the batches that show why a graph fails."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trt_pipeline.inputs.cases import Batches
from trt_pipeline.records.comparison import Comparison, Criteria
from trt_pipeline.tasks.outputs import excess, task_named
from trt_pipeline.tasks.parts import ALL_SAMPLES, pool_parts
from trt_pipeline.tasks.tally import Tallied, worst_class


@dataclass(frozen=True)
class Verdict:
    """On the part of the samples that fares worst: all of them, or those at one corner."""

    #: As a multiple of the limit.
    error: float
    #: The output that fares worst there.
    comparison: Comparison
    #: The corner's name, if it is one.
    corner: str = ""
    #: The numbers of the part's batches, with those that show the error best first.
    telling: Sequence[int] = ()


def judge_together(batches: Batches, found: Sequence[Sequence[Comparison]], criteria: Criteria) -> Verdict:
    """`found` has the comparisons on each of `batches`."""
    cases = batches.cases
    batched = all(case.is_batch(batches.samples) for case in cases)
    parts = pool_parts(cases, found, criteria, len(batches.samples), batched=batched)
    part, worst = max(
        ((part, one) for part, comparisons in parts.items() for one in comparisons),
        key=lambda pair: (not pair[1].passed, excess([pair[1]], criteria)),
    )
    corner = next((case for case in cases if case.name == part), None)
    members = {
        number: one
        for number, (case, comparisons) in enumerate(zip(cases, found, strict=True))
        for one in comparisons
        if one.output == worst.output and (corner is None or case.shapes == corner.shapes)
    }
    losses = _losses(members) if "each_class" in task_named(criteria, worst.output).missed(worst.metrics) else {}
    telling = sorted(members, key=lambda n: (losses.get(n, 0), excess([members[n]], criteria)), reverse=True)
    return Verdict(excess([worst], criteria), worst, "" if part == ALL_SAMPLES else part, telling)


def _losses(comparisons: dict[int, Comparison]) -> dict[int, float]:
    """How many answers of the class that fares worst each batch loses."""
    tallies = {number: one.tally for number, one in comparisons.items() if isinstance(one, Tallied)}
    worst = worst_class(list(tallies.values()))
    return {n: float(tally.lost[tally.classes == worst.index].sum()) for n, tally in tallies.items() if worst}
