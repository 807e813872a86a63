"""The `check` stage: each graph against the reference, at every corner of every profile."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trt_pipeline.bundle.golden import write_case
from trt_pipeline.check import evidence
from trt_pipeline.errors import InputError
from trt_pipeline.graph.flow import why_unrepeatable
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.check import GoldenCase
from trt_pipeline.records.comparison import Comparison, Criteria, Trial
from trt_pipeline.samples.cases import Case, all_cases, corner_cases
from trt_pipeline.samples.sample_set import SampleSet
from trt_pipeline.shapes import Array, Profile, Tensors, format_shape
from trt_pipeline.tasks.outputs import compare_outputs


@dataclass(frozen=True)
class Subject:
    """A graph under test."""

    name: Literal["surgery", "precision"]
    model: Model
    criteria: Criteria

    def adapt(self, feeds: Tensors) -> dict[str, Array]:
        """`feeds` in this graph's input types, which the precision stage may have narrowed."""
        return {tensor.name: feeds[tensor.name].astype(tensor.dtype, copy=False) for tensor in self.model.graph.inputs}


@dataclass(frozen=True)
class Findings:
    trials: list[Trial]
    golden: list[GoldenCase]
    warnings: list[str]
    #: The first failure. Checking stops at its case.
    failure: tuple[Subject, Case] | None


def check_graphs(
    reference: Callable[[Tensors], Tensors],
    subjects: Sequence[Subject],
    profiles: Sequence[Profile],
    samples: SampleSet,
    folder: Path,
    threads: int | None,
) -> Findings:
    """Try every case on every subject, and write the corner cases to `folder/golden` for the last one."""
    sessions = [Session(subject.model, threads=threads) for subject in subjects]
    corners = corner_cases(profiles)
    trials: list[Trial] = []
    golden, crowded, failure = [], [], None
    for case in all_cases(profiles, samples):
        feeds, labels = case.feeds(samples), samples.labels(case.start, case.slots)
        with blaming_shapes(case):
            expected = reference(feeds)
        crowded += evidence.crowded_samples(expected, labels)
        for subject, session in zip(subjects, sessions, strict=True):
            actual, comparisons = _try(session, subject.adapt(feeds), expected, subject.criteria)
            trials.append(Trial(subject=subject.name, case=case.name, shapes=case.shapes, comparisons=comparisons))
            if not trials[-1].passed:
                failure = failure or (subject, case)
        if case in corners or failure:
            final = subjects[-1]
            shown = final.criteria.detections.names if final.criteria.detections and actual else ()
            found = {name: actual[name] for name in shown}
            golden.append(write_case(folder, case.name, case.profile, final.adapt(feeds), expected, found, labels))
        if failure:
            break
    warnings = [
        *samples.caveats(max(case.slots for case in corners)),
        *evidence.empty_output_warnings([] if failure else trials),
        *evidence.crowding_warnings(crowded),
    ]
    if not failure and (noise := why_unrepeatable(subjects[-1].model)):
        warnings.append(noise)
    return Findings(trials, golden, warnings, failure)


@contextmanager
def blaming_shapes(case: Case) -> Iterator[None]:
    """When the original graph cannot run a case, the recipe asked for shapes that it cannot take."""
    try:
        yield
    except OracleError as error:
        if "cannot run" not in str(error):
            raise
        shapes = ", ".join(f"{name} {format_shape(shape)}" for name, shape in case.shapes.items())
        raise InputError(
            f"the model cannot take {shapes} ({case.name}). {error}\n"
            'Correct the range or the samples. If a batch size is baked into the graph, add the "dynamic_batch" pass.',
            key=("profiles", case.profile),
        ) from error


def _try(session: Session, feeds: Tensors, expected: Tensors, criteria: Criteria) -> tuple[Tensors, list[Comparison]]:
    try:
        actual = session.run(feeds)
    except OracleError as error:  # the original took these feeds, so the rewrite is at fault
        return {}, [Comparison(output=session.outputs[0], passed=False, problem=str(error).rstrip("."))]
    return actual, compare_outputs(expected, actual, criteria)
