"""One sequence through an engine with state, which stays on the GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import ArrayLike

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.gpu.buffer import Buffer
from trt_pipeline.gpu.execution import Execution
from trt_pipeline.gpu.feeds import conform, make_request, numpy_dtype
from trt_pipeline.inputs.state.rolling import first_shapes
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Array, sample_count


class Stream:
    """From `Runner.stream`. Each state has two buffers that trade places, or one if it is updated in place.

    The addresses change from step to step, so the engine is launched without a CUDA graph.
    """

    def __init__(
        self, execution: Execution, signature: Signature, turn: Callable[[], AbstractContextManager[object]]
    ) -> None:
        """Inside `turn`, the CUDA context is current and nothing else uses the execution's memory."""
        self._execution, self._signature, self._turn = execution, signature, turn
        self._buffers: dict[str, Buffer] = {}
        self._is_started = self._is_closed = False

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """One step. It takes every input but the state, and gives every output but the state."""
        engine, pairs = self._execution.engine, self._signature.state
        if given := [name for name in pairs if name in feeds]:
            raise InputError(f"a stream feeds its own state. Leave out {quoted(given)}, or call the runner's run.")
        arrays = conform(feeds, [spec for spec in engine.inputs if spec.name not in pairs])
        with self._turn():
            if self._is_closed:
                raise InputError('this stream is closed. Call run inside its "with" block.')
            if not self._is_started:
                self._start(sample_count(arrays, self._signature.batch_axes))
            states = {name: self._buffers[name].placeholder for name in pairs}
            request = make_request(arrays | states, engine.inputs, engine.record.profiles, None)
            outputs = self._execution.serve(request, self._execution.enqueue, self._buffers)
            self._is_started = True
            for name, output in pairs.items():
                self._buffers[name], self._buffers[output] = self._buffers[output], self._buffers[name]
        return outputs

    def reset(self) -> None:
        """The next step starts a new sequence, with any batch size."""
        self._is_started = False

    def close(self) -> None:
        """Free the state's memory. Closing the runner does it too."""
        if not self._is_closed:
            with self._turn():
                self.free()

    def free(self) -> None:
        self._execution.memory.drain()
        for buffer in self._buffers.values():
            buffer.close()
        self._is_closed = True

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self, batch: int) -> None:
        engine, stream = self._execution.engine, self._execution.stream
        stream.synchronize()
        for spec in (spec for spec in engine.inputs if spec.name in self._signature.state):
            name, output, dtype = spec.name, self._signature.state[spec.name], numpy_dtype(spec)
            largest = max(math.prod(profile[name].max) for profile in engine.record.profiles) * dtype.itemsize
            for side in (name, output):
                if side not in self._buffers:
                    own = Buffer(engine.cuda.driver, stream, dtype, on_host=False)
                    self._buffers[side] = self._buffers[name] if side in engine.record.aliases else own
                    self._buffers[side].reserve(largest)  # a cache must not move as it grows
            buffer = self._buffers[name]
            buffer.shape = first_shapes(self._signature, batch)[name]
            buffer.reserve(buffer.nbytes)
            buffer.array[...] = np.zeros((), dtype)
            buffer.upload()
