"""The stream and all the memory that a run needs, which contexts that take turns can share."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from trt_pipeline.gpu.buffer import Buffer
from trt_pipeline.gpu.engine import Engine
from trt_pipeline.gpu.feeds import numpy_dtype

#: While a blocking stream is captured, other threads get errors from the default stream, which PyTorch uses.
_NON_BLOCKING = 1


class Memory:
    def __init__(self, engine: Engine) -> None:
        self._driver = driver = engine.cuda.driver
        self.stream = driver.Stream(_NON_BLOCKING)
        self.inputs, self.outputs = (
            {s.name: Buffer(driver, self.stream, numpy_dtype(s), on_host=engine.is_on_host(s.name)) for s in specs}
            for specs in (engine.inputs, engine.outputs)
        )
        self.outputs |= {output: self.inputs[name] for output, name in engine.record.aliases.items()}
        self.activations = Buffer(driver, self.stream, np.dtype(np.uint8), on_host=False)

    @property
    def addresses(self) -> list[int]:
        return [buffer.address for buffer in (*self.inputs.values(), *self.outputs.values())]

    def drain(self) -> None:
        with suppress(self._driver.Error):  # after a fault every call fails, and the first one said why
            self.stream.synchronize()

    def close(self) -> None:
        self.drain()
        for buffer in (*self.inputs.values(), *self.outputs.values(), self.activations):
            buffer.close()
        self.stream = None
