"""Rolling each graph forward on its own state, over whole sequences."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trt_pipeline import progress
from trt_pipeline.bundle.golden import write_rollout
from trt_pipeline.check.reference import Reference
from trt_pipeline.check.run import Findings, Subject
from trt_pipeline.oracle.session import OracleError
from trt_pipeline.records.check import Drift
from trt_pipeline.records.comparison import Comparison, Trial

#: The engine is rolled over this many sequences, and so is a graph whose rewrites the final one has too.
_GOLDEN = 2


def check_streams(reference: Reference, subjects: Sequence[Subject], found: Findings, folder: Path) -> list[Drift]:
    """Adds a trial for each graph and sequence to `found`, up to the first that fails."""
    drifts = []
    for number, rollout in enumerate(progress.track(reference.rollouts, "rolling each graph forward")):
        for subject in subjects if number < _GOLDEN else subjects[-1:]:
            try:
                comparisons, errors = rollout.judge(subject.run.afresh, subject.criteria)
            except OracleError as error:
                problem = Comparison(output=reference.outputs[0], passed=False, problem=str(error).rstrip("."))
                comparisons = [problem]
            else:
                if subject is subjects[-1]:
                    file = write_rollout(folder, number, rollout) if number < _GOLDEN else None
                    drifts.append(Drift.of(rollout.name, errors, file))
            case = f"{len(rollout.steps)} steps of {rollout.name}"
            found.trials.append(Trial(subject=subject.name, case=case, shapes={}, comparisons=comparisons))
            if not found.trials[-1].passed:
                return drifts
    if not reference.samples.sources and reference.signature.state:
        found.warnings.append(
            "with no samples, no sequence was rolled forward, so a drift of the state would not show."
        )
    return drifts
