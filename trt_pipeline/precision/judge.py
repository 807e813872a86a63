"""Holding a mixed-precision graph to the FP32 one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import Session
from trt_pipeline.records.comparison import Comparison, Criteria
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.outputs import compare_outputs

#: The oracle's outputs are kept between trials up to this size, and computed again beyond it.
_CACHE_BYTES = 64 << 20
#: The damage of an output that is not finite, and the most that any counts for.
_RUINED = 1e6


@dataclass(frozen=True)
class Goal:
    """What the result must reproduce, and how closely."""

    #: The samples, in the FP32 graph's input types. They are indexed one at a time and never all kept.
    batches: Sequence[Tensors]
    criteria: Criteria
    #: Outputs whose arithmetic after the last learned layer stays FP32.
    exact_outputs: Sequence[str] = ()
    #: The outputs to judge against, for given feeds. By default, those of the FP32 graph.
    expected: Callable[[Tensors], Tensors] | None = None
    threads: int | None = None


@dataclass(frozen=True)
class Miss:
    batch: int
    comparison: Comparison


class Judge:
    def __init__(self, model: Model, goal: Goal) -> None:
        self._model, self._goal = model, goal
        self._cache: dict[int, Tensors] = {}
        self._room = _CACHE_BYTES
        self._reference = goal.expected
        #: Trials start with the batch that failed last, which is the likeliest to fail again.
        self._hardest = 0

    def offer(self, batch: int, outputs: Tensors) -> None:
        """Take the FP32 graph's outputs from someone who has run it anyway."""
        if self._goal.expected is None:
            self._remember(batch, outputs)

    def first_miss(self, candidate: Model) -> Miss | None:
        session = Session(candidate, threads=self._goal.threads)
        for batch in sorted(range(len(self._goal.batches)), key=lambda index: index != self._hardest):
            for comparison in self._compare(session, batch):
                if not comparison.passed:
                    self._hardest = batch
                    return Miss(batch, comparison)
        return None

    def damage(self, candidate: Model) -> float:
        """The error on the hardest batch, as a multiple of what the criteria allow."""
        comparisons = self._compare(Session(candidate, threads=self._goal.threads), self._hardest)
        return min(max(_damage(comparison, self._goal.criteria) for comparison in comparisons), _RUINED)

    def _compare(self, session: Session, batch: int) -> list[Comparison]:
        feeds = self._goal.batches[batch]
        return compare_outputs(self._expected(batch, feeds), session.run(feeds), self._goal.criteria)

    def _expected(self, batch: int, feeds: Tensors) -> Tensors:
        if batch in self._cache:
            return self._cache[batch]
        if self._reference is None:
            self._reference = Session(self._model, threads=self._goal.threads, literal=True).run
        outputs = self._reference(feeds)
        self._remember(batch, outputs)
        return outputs

    def _remember(self, batch: int, outputs: Tensors) -> None:
        if (size := sum(values.nbytes for values in outputs.values())) <= self._room:
            self._cache[batch], self._room = outputs, self._room - size


def _damage(comparison: Comparison, criteria: Criteria) -> float:
    metrics = comparison.metrics
    if not metrics:
        return 0.0 if comparison.passed else math.inf
    if "unmatched" in metrics:
        allowed = criteria.detection_tolerance
        used = [(metrics["score_error"], allowed.score)]
        used += [] if comparison.passed else [(1 + metrics["unmatched"], 1.0)]
    else:
        tolerance = criteria.outputs.get(comparison.output, criteria.default)
        limits = {"relative": tolerance.relative, "absolute": tolerance.absolute}
        used = [(metrics.get(name, 0.0), limit) for name, limit in limits.items() if limit is not None]
        if tolerance.cosine is not None and "cosine" in metrics:
            # One minus the cosine grows with the square of the error.
            used.append((math.sqrt(max(1 - metrics["cosine"], 0)), math.sqrt(1 - tolerance.cosine)))
        if metrics.get("agreement", 1) < tolerance.agreement:
            used.append((1 + tolerance.agreement - metrics["agreement"], 1.0))
    return max((error / max(limit, 1e-12) for error, limit in used), default=0.0)
