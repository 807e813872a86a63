"""Single steps of sequences as samples, each with the state that the FP32 model has reached by then."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from trt_pipeline.inputs.arrays import at_shape
from trt_pipeline.inputs.source import Batch, Sample, Source, spread
from trt_pipeline.inputs.state.rolling import Rolling, Run
from trt_pipeline.inputs.state.sequences import Sequences
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Profile, Shape, Tensors, batch_size

#: States are kept up to this size. Beyond it, a step is reached from an earlier state again.
_MOST_BYTES = 128 << 20


class StepSource(Source):
    def __init__(self, sequences: Sequences, signature: Signature, run: Run) -> None:
        self.sequences, self._signature, self._run = sequences, signature, run
        self._steps = functools.lru_cache(maxsize=8)(sequences.steps)
        #: What goes into a step, by the numbers of its sequence and of itself.
        self._states: dict[tuple[int, int], Tensors] = {}
        self._room = _MOST_BYTES
        self._latest: dict[tuple[int, int], Tensors] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def inputs(self) -> list[str]:
        return list(self._signature.inputs)

    def sample(self, index: int) -> Sample:
        number, step = self._place(index)
        return Sample(f"{self.sequences.samples[number].id}, step {step}")

    def rows(self, shapes: Mapping[str, Shape]) -> int:
        return max(batch_size(shapes, self._signature.batch_axes), 1)

    def size_ranges(self) -> dict[str, tuple[int, int, int]]:
        meanings = self._signature.inputs
        return {
            axis: (size, size, size)
            for name, values in self._steps(0)[0].items()
            for axis, size in zip(meanings[name].axes, values.shape, strict=True)
            if axis and axis != meanings[name].batch_name
        }

    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        steps, feeds = [self._feeds(index) for index in indices], {}
        for name, shape in shapes.items():
            axis = self._signature.inputs[name].batch_axis
            row = tuple(1 if at == axis else size for at, size in enumerate(shape))
            rows = [at_shape(step[name], row) for step in steps]
            feeds[name] = rows[0] if axis is None else at_shape(np.concatenate(rows, axis), shape)
        return Batch(list(map(self.sample, indices)), feeds)

    def streams(self, profiles: Sequence[Profile], limit: int) -> Iterator[tuple[str, list[Tensors]]]:
        for number in spread(len(self.sequences.samples), limit):
            yield self.sequences.samples[number].id, self._steps(number)

    @functools.cached_property
    def _starts(self) -> list[int]:
        counts = (len(self._steps(number)) for number in range(len(self.sequences.samples)))
        return list(itertools.accumulate(counts, initial=0))

    def _place(self, index: int) -> tuple[int, int]:
        number = bisect.bisect(self._starts, index) - 1
        return number, index - self._starts[number]

    def _feeds(self, index: int) -> Tensors:
        (number, step), known = self._place(index), ChainMap(self._states, self._latest)
        start = next((at for at in range(step, 0, -1) if (number, at) in known), 0)
        steps, model = self._steps(number), Rolling(self._run, self._signature, known.get((number, start)))
        for at in range(start, step):
            model(steps[at])
            assert model.state is not None
            self._latest = {(number, at + 1): model.state}
            if (size := sum(values.nbytes for values in model.state.values())) <= self._room:
                self._states[number, at + 1], self._room = model.state, self._room - size
        return model.with_state(steps[step])
