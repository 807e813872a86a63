"""Comparing a mixed-precision graph with the reference."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trt_pipeline import progress
from trt_pipeline.errors import InputError
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.cases import Batches
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.prefix import Prefix
from trt_pipeline.precision.screening import Screening
from trt_pipeline.precision.verdicts import judge_together
from trt_pipeline.records.comparison import Comparison, Criteria
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.outputs import compare_outputs, excess
from trt_pipeline.tasks.rollouts import Rollout

#: The reference's outputs are kept between trials up to this size, and computed again beyond it.
_CACHE_BYTES = 64 << 20
#: The error of an output that is not finite, and the most that any counts for.
_RUINED = 1e6


@dataclass(frozen=True)
class PrecisionGoal:
    """What the result must reproduce, and how closely."""

    #: The samples, in the FP32 graph's input types. They are indexed one at a time and never all kept.
    batches: Sequence[Tensors]
    criteria: Criteria
    #: Outputs whose arithmetic after the last learned layer stays FP32.
    exact_outputs: Sequence[str] = ()
    #: The inputs that hold noise in the batches, for want of samples.
    unsampled: Sequence[str] = ()
    #: Further samples and shapes, on which nothing may overflow.
    screening: Screening | None = None
    #: The outputs to judge against, for given feeds. By default, those of the FP32 graph.
    expected: Callable[[Tensors], Tensors] | None = None
    threads: int | None = None
    signature: Signature = field(default_factory=Signature)
    #: For a model with state, the sequences over which it may not drift.
    rollouts: Sequence[Rollout] = ()


@dataclass(frozen=True)
class Miss:
    feeds: Tensors
    comparison: Comparison


@dataclass(frozen=True)
class _Example:
    batch: int
    feeds: Tensors
    expected: Tensors


class Judge:
    def __init__(self, model: Model, goal: PrecisionGoal) -> None:
        self._model, self._goal = model, goal
        self._cache: dict[int, Tensors] = {}
        self._room = _CACHE_BYTES
        self._reference = goal.expected
        #: Batches to try beside the goal's, and numbered after them.
        self._extra: list[Tensors] = []
        #: The least that showed the last failure. It is the likeliest to fail again, so trials start with it.
        self._focus: _Example | None = None
        #: Likewise the sequence, if that is what failed last.
        self._drifting: Rollout | None = None
        self._prefix: Prefix | None = None

    def offer(self, batch: int, outputs: Tensors) -> None:
        """Take the FP32 graph's outputs from someone who has run it anyway."""
        if self._goal.expected is None:
            self._remember(batch, outputs)

    def include(self, feeds: Tensors) -> None:
        self._extra.append(feeds)

    def against_the_graph(self) -> Judge:
        """One that compares with the FP32 graph's outputs, whatever the goal expects."""
        other = Judge(self._model, replace(self._goal, expected=None))
        other._extra = self._extra
        return other

    def first_miss(self, candidate: Model) -> Miss | None:
        session = Session(candidate, threads=self._goal.threads)
        if self._drifting and (miss := self._drift(session, [self._drifting])):
            return miss
        if miss := self._single_steps(session):
            self._drifting = None
        return miss or self._drift(session, self._goal.rollouts)

    def _drift(self, session: Session, rollouts: Sequence[Rollout]) -> Miss | None:
        for rollout in progress.track(rollouts, "trying the precision on sequences"):
            comparisons, errors = rollout.judge(session.run, self._goal.criteria)
            if failed := _failure(comparisons):
                self._drifting = rollout
                problem = f"{failed.problem}, over the {len(errors)} steps of {rollout.name}"
                return Miss(self._goal.batches[0], failed.model_copy(update={"problem": problem}))
        return None

    def _single_steps(self, session: Session) -> Miss | None:
        batches, focus = self._goal.batches, self._focus
        order = sorted(range(len(batches) + len(self._extra)), key=lambda index: not focus or index != focus.batch)
        if focus and (failed := _failure(self._compare(session, focus))):
            return Miss(focus.feeds, failed)
        found: dict[int, list[Comparison]] = {}
        for batch in progress.track(order, "trying the precision"):
            example = self._example(batch)
            found[batch] = self._compare(session, example)
            if failed := _failure(found[batch]):
                singles = (one for one in self._singles(example) if _failure(self._compare(session, one)))
                self._focus = next(singles, example)
                return Miss(example.feeds, failed)
        if isinstance(batches, Batches):  # a class may be small in every batch, and lost only in all of them together
            verdict = judge_together(batches, [found[batch] for batch in range(len(batches))], self._goal.criteria)
            if not verdict.comparison.passed:
                self._focus = self._example(verdict.telling[0])
                return Miss(self._focus.feeds, verdict.comparison)
        return None

    def error(self, source: Model, candidate: Model, narrow: Collection[str]) -> float:
        """The error on what failed last, as a multiple of what the criteria allow.

        `candidate` is the FP32 graph `source`, but for the `narrow` nodes.
        """
        focus, threads = self._focus, self._goal.threads
        if self._drifting:
            comparisons, _ = self._drifting.judge(Session(candidate, threads=threads).run, self._goal.criteria)
        else:
            assert focus
            if self._prefix is None or self._prefix.feeds is not focus.feeds:
                self._prefix = Prefix(source, focus.feeds, threads)
            inner = self._prefix.before(narrow)
            rest = Session(candidate, inputs=list(inner), threads=threads)
            comparisons = self._compare(rest, replace(focus, feeds={**focus.feeds, **inner}))
        return min(excess(comparisons, self._goal.criteria), _RUINED)

    def _compare(self, session: Session, example: _Example) -> list[Comparison]:
        return compare_outputs(example.expected, session.run(example.feeds), self._goal.criteria)

    def _singles(self, example: _Example) -> Iterator[_Example]:
        """Each sample of a batch alone, if the graph can take that."""
        sizes = {np.shape(values)[:1] for values in example.feeds.values()}
        if (
            len(sizes) > 1
            or self._goal.signature.state
            or any(spec.shape[:1] != (-1,) for spec in specs(self._model.graph.inputs))
        ):
            return
        ((size,),) = sizes
        for slot in range(size if size > 1 else 0):
            feeds = {name: values[slot : slot + 1] for name, values in example.feeds.items()}
            try:
                expected = self._run_reference(feeds)
            except InputError:
                return
            yield _Example(example.batch, feeds, expected)

    def _example(self, batch: int) -> _Example:
        batches = self._goal.batches
        feeds = batches[batch] if batch < len(batches) else self._extra[batch - len(batches)]
        if (outputs := self._cache.get(batch)) is None:
            outputs = self._run_reference(feeds)
            self._remember(batch, outputs)
        return _Example(batch, feeds, outputs)

    def _run_reference(self, feeds: Tensors) -> Tensors:
        if self._reference is None:
            self._reference = Session(self._model, threads=self._goal.threads, literal=True).run
        return self._reference(feeds)

    def _remember(self, batch: int, outputs: Tensors) -> None:
        if (size := sum(values.nbytes for values in outputs.values())) <= self._room:
            self._cache[batch], self._room = outputs, self._room - size


def _failure(comparisons: Sequence[Comparison]) -> Comparison | None:
    return next((comparison for comparison in comparisons if not comparison.passed), None)
