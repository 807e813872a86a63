"""Comparing each graph with the reference: at every corner of every profile, and on every sample."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trt_pipeline import progress
from trt_pipeline.bundle.golden import write_case
from trt_pipeline.check.memo import Memo
from trt_pipeline.check.reference import Reference, blaming_shapes
from trt_pipeline.errors import InputError
from trt_pipeline.graph.flow import why_unrepeatable
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.cases import Case
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.oracle.float64 import without_float64
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.check import GoldenCase
from trt_pipeline.records.comparison import Comparison, Criteria, Trial
from trt_pipeline.shapes import Array, BatchAxes, Shape, Tensors, format_shape
from trt_pipeline.tasks.outputs import compare_outputs, excess, tasks_for
from trt_pipeline.tasks.parts import ALL_SAMPLES, HELD_OUT, filled_corners, pool_parts
from trt_pipeline.tasks.summary import empty_output_warnings


@dataclass(frozen=True)
class Subject:
    """A graph under test."""

    name: str
    model: Model
    run: Memo
    expected: Callable[[Tensors], Tensors]
    criteria: Criteria
    #: The names of the cases to try, if not all. Corners, and those on which another graph fails, are tried too.
    cases: Collection[str] | None = None
    #: The names of the cases that calibration has not seen.
    held_out: Collection[str] = ()


@dataclass(frozen=True)
class Golden:
    """What the engine will be compared with."""

    #: The graph that TensorRT is given.
    final: Subject
    expected: Callable[[Tensors], Tensors]
    criteria: Criteria


@dataclass
class Findings:
    trials: list[Trial] = field(default_factory=list)
    golden: list[GoldenCase] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The first failure. Checking stops at its case.
    failure: tuple[Subject, Case] | None = None
    #: Whether it is one of many batches together, of which that case is the worst.
    together: bool = False
    #: What each subject has been tried on, by its name, with the comparisons as pooling needs them.
    tried: dict[str, list[tuple[Case, list[Comparison]]]] = field(default_factory=dict)


def runner(load: Callable[[], Model], threads: int | None, batch_axes: BatchAxes) -> Memo:
    """A graph, for feeds in the types that it had before the precision stage. It is loaded when first run."""
    session = functools.cache(lambda: Session(without_float64(load()), threads=threads))
    return Memo(lambda feeds: session().run(adapt(feeds, load())), batch_axes)


def adapt(feeds: Tensors, model: Model) -> dict[str, Array]:
    return {tensor.name: feeds[tensor.name].astype(tensor.dtype, copy=False) for tensor in model.graph.inputs}


def check_graphs(reference: Reference, subjects: Sequence[Subject], golden: Golden, folder: Path) -> Findings:
    """Try the cases on the subjects, and write the golden ones to `folder/golden`."""
    samples, corners, found = reference.samples, reference.corners, Findings()
    warned: dict[str, list[str]] = {}
    ranks: dict[str, tuple[Case, Shape]] = {}
    pooled = [subject for subject in subjects if subject.criteria.pooled]
    fillers = filled_corners(corners, len(samples)) if pooled else []
    for case in progress.track([*reference.cases, *fillers], "comparing with the reference"):
        is_golden = case in reference.golden_cases
        due = [one for one in subjects if one.cases is None or case in corners or case.name in one.cases]
        due = pooled if case in fillers else due
        feeds, labels = case.feeds(samples), samples.labels(case.start, case.slots)
        with blaming_shapes(case):
            expected = reference.expected(feeds)
        _require_one_rank(ranks, case, expected)
        for task in tasks_for(reference.criteria, expected):
            for warning, names in task.warnings(expected, labels).items():
                warned.setdefault(warning, []).extend(names)
        _try_case(subjects, due, case, feeds, found)
        if is_golden or found.failure:
            found.golden.append(_write_golden(golden, case, feeds, labels, reference, folder))
        if found.failure:
            break
    else:
        for subject in subjects:
            _pool(subject, samples, found)

    found.warnings = samples.caveats(max(case.slots for case in corners))
    if not found.failure:
        found.warnings += empty_output_warnings(found.trials, reference.criteria)
        found.warnings += filter(None, [why_unrepeatable(golden.final.model)])
    found.warnings += [f"{_some(names)} {warning}" for warning, names in warned.items() if names]
    return found


def _try_case(subjects: Sequence[Subject], due: Sequence[Subject], case: Case, feeds: Tensors, found: Findings) -> None:
    def attempt(subject: Subject) -> list[Comparison]:
        with blaming_shapes(case):
            expected = subject.expected(feeds)
        try:
            comparisons = compare_outputs(expected, subject.run(feeds), subject.criteria)
        except OracleError as error:  # the original took these feeds, so the rewrite is at fault
            comparisons = [Comparison(output=next(iter(expected)), passed=False, problem=str(error).rstrip("."))]
        if subject.criteria.pooled:  # only an output that cannot be measured fails on its own
            comparisons = [
                c.model_copy(update={"passed": True, "problem": ""}) if c.metrics else c for c in comparisons
            ]
        return comparisons

    results = {subject.name: attempt(subject) for subject in due}
    failed = not all(comparison.passed for comparisons in results.values() for comparison in comparisons)
    for subject in subjects:
        if failed and subject.name not in results:  # to find the first stage at fault
            results[subject.name] = attempt(subject)
        if comparisons := results.get(subject.name):
            found.tried.setdefault(subject.name, []).append((case, comparisons))
            found.trials.append(
                Trial(subject=subject.name, case=case.name, shapes=case.shapes, comparisons=comparisons)
            )
            if not found.trials[-1].passed:
                found.failure = found.failure or (subject, case)


def _pool(subject: Subject, samples: SampleSet, found: Findings) -> None:
    """A float graph has passed batch by batch, and can now fail only by a class that was small in each of them."""
    criteria, tried = subject.criteria, found.tried[subject.name]
    cases = {case.name: case for case, _ in tried}
    results, batched = [one for _, one in tried], all(case.is_batch(samples) for case in cases.values())
    parts = pool_parts(list(cases.values()), results, criteria, len(samples), subject.held_out, batched=batched)
    for part, comparisons in parts.items():
        shapes = {} if part in (ALL_SAMPLES, HELD_OUT) else cases[part].shapes
        trial = Trial(subject=subject.name, case=part, shapes=shapes, comparisons=comparisons, pooled=criteria.pooled)
        if criteria.pooled or not trial.passed:
            found.trials.append(trial)
        if not trial.passed and not found.failure:
            members = [(case, one) for case, one in tried if not shapes or case.shapes == shapes]
            worst, _ = max(members, key=lambda member: excess(member[1], criteria))
            found.failure, found.together = (subject, worst), True


def _write_golden(
    golden: Golden, case: Case, feeds: Tensors, labels: Sequence[str], reference: Reference, folder: Path
) -> GoldenCase:
    drawn = [name for task in tasks_for(golden.criteria, reference.outputs) if task.drawn for name in task.outputs]
    try:
        expected = golden.expected(feeds)
        actual = golden.final.run(feeds) if drawn else {}
    except OracleError:  # which the trial has recorded
        expected, actual = reference.expected(feeds), {}
    shown = {name: actual[name] for name in drawn if name in actual}
    inputs = adapt(feeds, golden.final.model)
    return write_case(folder, case.name, case.profile, inputs, expected, shown, labels, golden.criteria)


def _require_one_rank(first: dict[str, tuple[Case, Shape]], case: Case, outputs: Tensors) -> None:
    """An engine's outputs have one rank at every shape."""
    for name, values in outputs.items():
        earlier, before = first.setdefault(name, (case, values.shape))
        if len(before) != values.ndim:
            raise InputError(
                f'"{name}" is {format_shape(before)} at {earlier.name} and {format_shape(values.shape)} at '
                f"{case.name}, and an engine's output has one rank. Give each Squeeze before it its axes.",
                key=("profiles", case.profile),
            )


def _some(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:3]) + (f" and {len(distinct) - 3} more" if len(distinct) > 3 else "")
