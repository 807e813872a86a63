"""Running a bundle's engine on numpy arrays."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from weakref import WeakSet

from numpy.typing import ArrayLike

from trt_pipeline.bundle.compatibility import require_runnable
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.errors import InputError
from trt_pipeline.gpu.driver import open_cuda
from trt_pipeline.gpu.engine import Engine
from trt_pipeline.gpu.execution import Execution
from trt_pipeline.gpu.replay import Replayer
from trt_pipeline.gpu.stream import Stream
from trt_pipeline.records.precision import TIMING_ONLY
from trt_pipeline.shapes import Array, TensorSpec


class Runner:
    """A bundle's engine on the first visible GPU.

        with Runner("out/yolov5n") as runner:
            detections = runner.run({"images": batch})

    A damaged bundle is an `InputError`, and a host that cannot run its plan a `HostError`. Any thread may call
    `run`, and calls take turns; for batches that overlap, give each thread a runner.

    An input shape that recurs is replayed as a CUDA graph, unless `cuda_graphs` is 0. With classic TensorRT, that is
    the most shapes to get one. TensorRT-RTX's compiled kernels are kept for the next start in the folder
    `kernel_cache`, by default inside our cache.
    """

    def __init__(
        self, bundle: str | Path | Bundle, *, cuda_graphs: int = 8, kernel_cache: str | Path | None = None
    ) -> None:
        if not isinstance(cuda_graphs, int) or cuda_graphs < 0:
            raise InputError(f"cuda_graphs is the most graphs to keep, or 0 for none, not {cuda_graphs!r}.")
        cache = Path(kernel_cache).expanduser().absolute() if kernel_cache else None
        self.bundle = open_bundle(bundle.path if isinstance(bundle, Bundle) else bundle)
        require_runnable(self.bundle.engine)
        if self.bundle.manifest.timing_only:
            warnings.warn(TIMING_ONLY, stacklevel=2)
        self._cuda = open_cuda()
        self._lock = threading.Lock()
        with self._cuda.current(), ExitStack() as resources:
            engine = resources.enter_context(closing(Engine(self._cuda, self.bundle.path, self.bundle.engine, cache)))
            self._execution = resources.enter_context(closing(Execution(engine, cuda_graph=cuda_graphs > 0)))
            limit = 0 if self._execution.captures_itself else cuda_graphs
            self._replayer = resources.enter_context(closing(Replayer(self._execution, limit)))
            engine.save_kernels()  # now as well, since a service is often killed rather than closed
            self._resources = resources.pop_all()
        self._closed = False
        self._streaming: Execution | None = None
        self._streams: WeakSet[Stream] = WeakSet()
        self.inputs: list[TensorSpec] = engine.inputs
        self.outputs: list[TensorSpec] = engine.outputs

    @property
    def cuda_graph_fallback(self) -> str | None:
        """Why the engine is launched kernel by kernel, if a CUDA graph was wanted and cannot hold it."""
        return self._execution.graph_obstacle if self._execution.captures_itself else self._replayer.fallback

    def run(self, feeds: Mapping[str, ArrayLike], *, profile: int | None = None) -> dict[str, Array]:
        """The outputs for one batch, by name, in arrays that are the caller's to keep.

        Unless `profile` names one, this uses the profile that admits the shapes and was tuned for the nearest.
        """
        with self._turn():
            return self._replayer.infer(feeds, profile)

    def stream(self) -> Stream:
        """A new sequence for a model with state. Any number of streams may be open, and their steps take turns."""
        if not self.bundle.signature.state:
            raise InputError('this model has no state. Name its pairs under "state" in the recipe, and run that again.')
        with self._turn():
            if self._streaming is None:
                beside = Execution(self._execution.engine, beside=self._execution)
                self._streaming = self._resources.enter_context(closing(beside))
            self._streams.add(stream := Stream(self._streaming, self.bundle.signature, self._turn))
        return stream

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, self._cuda.current():
            if self._closed:
                raise InputError('this runner is closed. Call run inside its "with" block.')
            yield

    def close(self) -> None:
        """Free the engine and its memory. Closing twice is harmless."""
        with self._lock, self._cuda.current():
            self._closed = True
            for stream in self._streams:
                stream.free()
            self._streams.clear()
            self._resources.close()

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
