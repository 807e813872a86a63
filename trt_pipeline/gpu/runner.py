"""Running a bundle's engine on numpy arrays."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from numpy.typing import ArrayLike

from trt_pipeline.bundle.compatibility import require_runnable
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.errors import InputError
from trt_pipeline.gpu.driver import open_cuda
from trt_pipeline.gpu.engine import Engine
from trt_pipeline.gpu.execution import Execution
from trt_pipeline.shapes import Array, TensorSpec


class Runner:
    """A bundle's engine on the first visible GPU.

        with Runner("out/yolov5n") as runner:
            detections = runner.run({"images": batch})

    A damaged bundle is an `InputError`, and a host that cannot run its plan a `HostError`. Any thread may call
    `run`, and calls take turns; for batches that overlap, give each thread a runner.
    """

    def __init__(self, bundle: str | Path | Bundle) -> None:
        self.bundle = open_bundle(bundle.path if isinstance(bundle, Bundle) else bundle)
        require_runnable(self.bundle.engine)
        self._cuda = open_cuda()
        self._lock = threading.Lock()
        with self._cuda.current(), ExitStack() as resources:
            engine = resources.enter_context(closing(Engine(self._cuda, self.bundle.path, self.bundle.engine)))
            self._execution: Execution | None = resources.enter_context(closing(Execution(engine)))
            self._resources = resources.pop_all()
        self.inputs: list[TensorSpec] = engine.inputs
        self.outputs: list[TensorSpec] = engine.outputs

    def run(self, feeds: Mapping[str, ArrayLike], *, profile: int | None = None) -> dict[str, Array]:
        """The outputs for one batch, by name, in arrays that are the caller's to keep.

        Unless `profile` names one, this uses the profile that admits the shapes and was tuned for the nearest.
        """
        with self._lock, self._cuda.current():
            if self._execution is None:
                raise InputError('this runner is closed. Call run inside its "with" block.')
            return self._execution.infer(feeds, profile)

    def close(self) -> None:
        """Free the engine and its memory. Closing twice is harmless."""
        with self._lock, self._cuda.current():
            self._execution = None
            self._resources.close()

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
