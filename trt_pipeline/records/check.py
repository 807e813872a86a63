"""The results of `check` and `verify`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.records.comparison import Criteria, Trial
from trt_pipeline.records.evaluation import ChangedSample
from trt_pipeline.records.fault import Fault, TensorError
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array


class GoldenCase(Record):
    """One batch and the FP32 oracle's outputs for it, as `.npy` files by tensor name."""

    name: str
    profile: int
    inputs: dict[str, str]
    outputs: dict[str, str]
    candidates: str | None = None
    """For detectors, the oracle's boxes before suppression, which settle ties between scores."""
    context: dict[str, str] = {}
    """Such tensors, which only the reference gives, by name."""
    actual: dict[str, str] = {}
    """For detectors, what the final graph found, to be shown beside the oracle's."""
    samples: list[str] = []
    """What is in each batch slot."""

    def read(self, file: Callable[[str], Path]) -> tuple[dict[str, Array], dict[str, Array]]:
        """The feeds, and the outputs with their context. `file` finds a file by its name in the manifest."""

        def load(name: str) -> Array:
            try:
                return np.asarray(np.load(file(name), mmap_mode="r", allow_pickle=False))
            except (OSError, ValueError, EOFError) as error:
                raise InputError(f"{file(name)} is damaged ({error}). Copy the bundle again.") from error

        expected = self.outputs | self.context
        feeds, outputs = ({tensor: load(name) for tensor, name in files.items()} for files in (self.inputs, expected))
        return feeds, outputs


class Drift(Record):
    """How the error of a model with state builds up over one sequence."""

    sample: str
    steps: int
    errors: list[float]
    """The worst relative error in each of up to 100 equal stretches of its steps."""
    file: str | None = None
    """The npz file with each step's inputs and the reference's outputs, if the engine is to be tried on them."""

    @classmethod
    def of(cls, sample: str, errors: Array, file: str | None = None) -> Drift:
        stretches = np.array_split(np.nan_to_num(errors), min(len(errors), 100))
        return cls(sample=sample, steps=len(errors), errors=[float(f"{one.max():.3g}") for one in stretches], file=file)


class Tap(Record):
    tensor: str | None
    """Its name in the final graph, if it is still there."""
    absorbed_by: str | None = None
    """Otherwise, the pass or stage that removed it."""


class CheckRecord(Record):
    criteria: Criteria
    """The limits on the engine's difference from the golden outputs. A float graph had to meet them too."""
    quantised_criteria: Criteria | None = None
    """The limits on a quantised graph's difference from the float model."""
    trials: list[Trial]
    summary: str = ""
    """The worst errors of the last graph or engine tried, in one line."""
    warnings: list[str] = []
    fault: Fault | None = None
    """Where a failure starts."""
    errors_along_graph: list[TensorError] = []
    drifts: list[Drift] = []
    examples: list[ChangedSample] = []
    """A few samples other than photos, with the reference's answer and the final graph's."""
    taps: dict[str, Tap] = {}
    """What became of the recipe's taps, by alias."""

    @property
    def passed(self) -> bool:
        return all(trial.passed for trial in self.trials)

    def criteria_of(self, subject: str) -> Criteria:
        pooled = any(trial.pooled for trial in self.trials if trial.subject == subject)
        return self.quantised_criteria if pooled and self.quantised_criteria else self.criteria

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
