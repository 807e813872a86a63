"""The results of `check` and `verify`."""

from __future__ import annotations

from trt_pipeline.records.comparison import Criteria, Trial
from trt_pipeline.records.fault import Fault, TensorError
from trt_pipeline.schema import Record


class GoldenCase(Record):
    """One batch and the FP32 oracle's outputs for it, as `.npy` files by tensor name."""

    name: str
    profile: int
    inputs: dict[str, str]
    outputs: dict[str, str]
    candidates: str | None = None
    """For detectors, the oracle's boxes before suppression, which settle ties between scores."""
    samples: list[str] = []
    """What is in each batch slot."""


class CheckRecord(Record):
    criteria: Criteria
    """What the final graph or the engine was held to."""
    trials: list[Trial]
    warnings: list[str] = []
    fault: Fault | None = None
    """Where a failure starts."""
    errors_along_graph: list[TensorError] = []
    taps: dict[str, str] = {}
    """For each of the recipe's taps, the tensor that it is in the final graph, or the pass that absorbed it."""

    @property
    def passed(self) -> bool:
        return all(trial.passed for trial in self.trials)

    @property
    def failure(self) -> str:
        """The first failed comparison and where it starts, or nothing."""
        for trial in self.trials:
            for comparison in trial.comparisons:
                if not comparison.passed:
                    what = "the engine" if trial.subject == "engine" else f"the {trial.subject} graph"
                    text = f'{what} differs from the oracle in "{comparison.output}" ({trial.case}): '
                    return f"{text}{comparison.problem}." + (f" {self.fault.summary}" if self.fault else "")
        return ""
