"""Comparing two models over a whole sequence, each on its own state. One step from a given state hides a drift."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.inputs.state.rolling import Run, roll
from trt_pipeline.oracle.metrics import finite
from trt_pipeline.records.comparison import Comparison, Criteria
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.outputs import compare_outputs, pool, task_named
from trt_pipeline.tasks.tensor import is_discrete


@dataclass(frozen=True)
class Rollout:
    """One sequence, with the reference's answer at each step."""

    name: str
    signature: Signature
    steps: Sequence[Tensors]
    expected: Sequence[Tensors]

    def judge(self, run: Run, criteria: Criteria) -> tuple[list[Comparison], Array]:
        """`run` takes the state as an input."""
        return self.compare(roll(run, self.signature, self.steps), criteria)

    def compare(self, actual: Sequence[Tensors], criteria: Criteria) -> tuple[list[Comparison], Array]:
        """A comparison for each task over all steps, and the worst error of any output at each step."""
        joined = [self._joined(side) for side in (self.expected, actual)]
        if joined[0] and joined[1]:
            found = compare_outputs(joined[0], joined[1], criteria)
        else:
            by_step = [compare_outputs(*pair, criteria) for pair in zip(self.expected, actual, strict=True)]
            found = pool(by_step, [1] * len(by_step), criteria)
        errors = np.zeros(len(actual))
        for at, one in enumerate(found):
            if one.metrics and one.output in actual[0] and not is_discrete(actual[0][one.output]):
                own = _errors(*([step[one.output] for step in side] for side in (self.expected, actual)))
                found[at] = task_named(criteria, one.output).verdict(
                    one.metrics | {"drift": own.max()}, empty=one.empty
                )
                errors = np.maximum(errors, own)
        return found, errors

    def _joined(self, steps: Sequence[Tensors]) -> dict[str, Array]:
        """The steps as if they were the samples of one batch, if they are alike."""
        axes = {name: self.signature.outputs[name].batch_axis for name in steps[0]}
        if None in axes.values() or any(step[name].shape != steps[0][name].shape for step in steps for name in axes):
            return {}
        return {name: np.concatenate([step[name] for step in steps], axis) for name, axis in axes.items()}


def _errors(expected: Sequence[Array], actual: Sequence[Array]) -> Array:
    """Each step's, against its own size or the usual one, whichever is larger. A quiet stretch magnifies none."""
    pairs = ([finite(side.astype(np.float64)) for side in pair] for pair in zip(expected, actual, strict=True))
    squares = np.array([[np.sum(one**2) / max(one.size, 1) for one in (got - wanted, wanted)] for wanted, got in pairs])
    return np.asarray(np.sqrt(squares[:, 0] / np.maximum(squares[:, 1], squares[:, 1].mean() or 1)))
