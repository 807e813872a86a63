"""Comparing a mixed-precision graph with the reference."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline import progress
from trt_pipeline.errors import InputError
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import Session
from trt_pipeline.records.comparison import Comparison, Criteria
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.outputs import compare_outputs, excess

#: The reference's outputs are kept between trials up to this size, and computed again beyond it.
_CACHE_BYTES = 64 << 20
#: The error of an output that is not finite, and the most that any counts for.
_RUINED = 1e6


@dataclass(frozen=True)
class Goal:
    """What the result must reproduce, and how closely."""

    #: The samples, in the FP32 graph's input types. They are indexed one at a time and never all kept.
    batches: Sequence[Tensors]
    criteria: Criteria
    #: Outputs whose arithmetic after the last learned layer stays FP32.
    exact_outputs: Sequence[str] = ()
    #: The inputs that hold noise in the batches, for want of samples.
    unsampled: Sequence[str] = ()
    #: The outputs to judge against, for given feeds. By default, those of the FP32 graph.
    expected: Callable[[Tensors], Tensors] | None = None
    threads: int | None = None


@dataclass(frozen=True)
class Miss:
    batch: int
    comparison: Comparison


@dataclass(frozen=True)
class _Example:
    batch: int
    feeds: Tensors
    expected: Tensors


class Judge:
    def __init__(self, model: Model, goal: Goal) -> None:
        self._model, self._goal = model, goal
        self._cache: dict[int, Tensors] = {}
        self._room = _CACHE_BYTES
        self._reference = goal.expected
        #: The least that showed the last failure. It is the likeliest to fail again, so trials start with it.
        self._focus: _Example | None = None

    def offer(self, batch: int, outputs: Tensors) -> None:
        """Take the FP32 graph's outputs from someone who has run it anyway."""
        if self._goal.expected is None:
            self._remember(batch, outputs)

    def first_miss(self, candidate: Model) -> Miss | None:
        session = Session(candidate, threads=self._goal.threads)
        order = sorted(
            range(len(self._goal.batches)), key=lambda index: self._focus is None or index != self._focus.batch
        )
        if self._focus and (failed := self._failure(session, self._focus)):
            return Miss(self._focus.batch, failed)
        for batch in progress.track(order, "trying the precision"):
            feeds = self._goal.batches[batch]
            example = _Example(batch, feeds, self._expected(batch, feeds))
            if failed := self._failure(session, example):
                self._focus = next((one for one in self._singles(example) if self._failure(session, one)), example)
                return Miss(batch, failed)
        return None

    def error(self, candidate: Model) -> float:
        """The error on what failed last, as a multiple of what the criteria allow."""
        assert self._focus
        comparisons = self._compare(Session(candidate, threads=self._goal.threads), self._focus)
        return min(excess(comparisons, self._goal.criteria), _RUINED)

    def _failure(self, session: Session, example: _Example) -> Comparison | None:
        return next((comparison for comparison in self._compare(session, example) if not comparison.passed), None)

    def _compare(self, session: Session, example: _Example) -> list[Comparison]:
        return compare_outputs(example.expected, session.run(example.feeds), self._goal.criteria)

    def _singles(self, example: _Example) -> Iterator[_Example]:
        """Each sample of a batch alone, if the graph can take that."""
        sizes = {np.shape(values)[:1] for values in example.feeds.values()}
        if len(sizes) > 1 or any(spec.shape[:1] != (-1,) for spec in specs(self._model.graph.inputs)):
            return
        ((size,),) = sizes
        for slot in range(size if size > 1 else 0):
            feeds = {name: values[slot : slot + 1] for name, values in example.feeds.items()}
            try:
                expected = self._run_reference(feeds)
            except InputError:
                return
            yield _Example(example.batch, feeds, expected)

    def _expected(self, batch: int, feeds: Tensors) -> Tensors:
        if batch in self._cache:
            return self._cache[batch]
        outputs = self._run_reference(feeds)
        self._remember(batch, outputs)
        return outputs

    def _run_reference(self, feeds: Tensors) -> Tensors:
        if self._reference is None:
            self._reference = Session(self._model, threads=self._goal.threads, literal=True).run
        return self._reference(feeds)

    def _remember(self, batch: int, outputs: Tensors) -> None:
        if (size := sum(values.nbytes for values in outputs.values())) <= self._room:
            self._cache[batch], self._room = outputs, self._room - size
