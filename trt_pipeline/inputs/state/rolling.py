"""Carrying a model forward on its own state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Array, Shape, Tensors, sample_count

Run = Callable[[Tensors], Tensors]


def first_shapes(signature: Signature, batch: int) -> dict[str, Shape]:
    """A state that grows starts empty."""
    shapes = {}
    for name in signature.state:
        state = signature.inputs[name]
        sizes = [batch if size == -1 else size for size in state.shape]
        shapes[name] = tuple(0 if axis == state.grows_along else size for axis, size in enumerate(sizes))
    return shapes


class Rolling:
    """Takes and gives all but the state, which starts at zero."""

    def __init__(self, run: Run, signature: Signature, state: Mapping[str, Array] | None = None) -> None:
        self._run, self._signature, self.state = run, signature, state

    def with_state(self, feeds: Tensors) -> dict[str, Array]:
        """All the inputs of the next step."""
        if self.state is None:
            shapes = first_shapes(self._signature, sample_count(feeds, self._signature.batch_axes))
            self.state = {name: np.zeros(shape, self._signature.inputs[name].dtype) for name, shape in shapes.items()}
        return {**feeds, **self.state}

    def __call__(self, feeds: Tensors) -> dict[str, Array]:
        outputs, pairs = self._run(self.with_state(feeds)), self._signature.state
        self.state = {name: outputs[output] for name, output in pairs.items()}
        return {name: outputs[name] for name in self._signature.answers}


def roll(run: Run, signature: Signature, steps: Iterable[Tensors]) -> list[Tensors]:
    return list(map(Rolling(run, signature), steps))
