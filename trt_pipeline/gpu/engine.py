"""A plan loaded onto the GPU, with the plugins that it needs."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from trt_pipeline import host
from trt_pipeline.bundle.reader import MANIFEST, PLAN
from trt_pipeline.engine import worker
from trt_pipeline.engine.backends import import_tensorrt
from trt_pipeline.errors import HostError, InputError
from trt_pipeline.gpu.driver import Cuda, open_cuda, out_of_memory
from trt_pipeline.gpu.runtime_cache import RuntimeCache, cache_name
from trt_pipeline.records.engine import EngineRecord
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.storage import cache_root


class Engine:
    """The plan in `folder`. The CUDA context must be current whenever this is made, used or closed.

    TensorRT-RTX's compiled kernels are kept in `kernel_cache`, by default a folder of our cache.
    """

    def __init__(self, cuda: Cuda, folder: Path, record: EngineRecord, kernel_cache: Path | None = None) -> None:
        self.cuda, self.record = cuda, record
        self.trt = trt = import_tensorrt(record.backend)
        logger, self._errors = _logger(trt)
        self._errors.clear()
        try:
            self._runtime = trt.Runtime(logger)
        except (TypeError, RuntimeError) as error:  # a failed constructor is a TypeError
            raise HostError(f"TensorRT does not start on this host: {self.last_errors()}") from error
        self._load_plugins(logger, folder)
        self._engine = self._runtime.deserialize_cuda_engine((folder / PLAN).read_bytes())
        if self._engine is None:
            raise HostError(f"TensorRT cannot load {folder / PLAN}: {self.last_errors()} Rebuild it on this host.")

        # The plan, not its record, says how large each buffer must be.
        self.inputs: list[TensorSpec] = []
        self.outputs: list[TensorSpec] = []
        for index in range(self._engine.num_io_tensors):
            name = self._engine.get_tensor_name(index)
            dtype, shape = self._engine.get_tensor_dtype(name), self._engine.get_tensor_shape(name)
            is_input = self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            spec = TensorSpec(**worker.describe(SimpleNamespace(name=name, dtype=dtype, shape=shape)))
            (self.inputs if is_input else self.outputs).append(spec)
        inputs = {spec.name for spec in self.inputs}
        if [set(profile) for profile in record.profiles] != [inputs] * self._engine.num_optimization_profiles:
            raise InputError(f"the profiles in {folder / MANIFEST} are not those of its plan. Rebuild the bundle.")
        self.activation_bytes = int(self._engine.device_memory_size_v2)
        self._kernels: RuntimeCache | None = None
        if record.backend == "rtx":
            self._cache_owner = self._engine.create_runtime_config()
            if (native := self._cache_owner.create_runtime_cache()) is not None:
                name = cache_name(record, host.require_gpu())
                self._kernels = RuntimeCache(native, (kernel_cache or cache_root() / "kernels") / name)
                self._errors.clear()  # a refused cache is no cause of whatever fails next

    def is_on_host(self, name: str) -> bool:
        return bool(self._engine.get_tensor_location(name) == self.trt.TensorLocation.HOST)

    def create_context(self, *, specialised: bool, captures_itself: bool) -> tuple[Any, Any]:
        """An execution context with no memory for activations yet, and the settings that must outlive it.

        Both options are TensorRT-RTX's. It meets a new shape with general kernels, and swaps in special ones once
        they are compiled. With `specialised` it waits for those, so that what is measured is what a service settles
        into. With `captures_itself` it then replays them as a CUDA graph.
        """
        # Contexts that take turns share this memory, and a plan built with REQUIRE_USER_ALLOCATION takes no other.
        our_memory = self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if self.record.backend == "rtx":
            settings = self._engine.create_runtime_config()
            settings.set_execution_context_allocation_strategy(our_memory)
            if self._kernels:
                settings.set_runtime_cache(self._kernels.native)
            if specialised:
                strategy = self.trt.DynamicShapesKernelSpecializationStrategy.EAGER
                settings.dynamic_shapes_kernel_specialization_strategy = strategy
            if captures_itself:
                settings.cuda_graph_strategy = self.trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            context = self._engine.create_execution_context(settings)
        else:
            settings, context = None, self._engine.create_execution_context(our_memory)
        if context is None:
            raise HostError(f"TensorRT cannot create an execution context: {self.last_errors()}")
        # It would inherit the plan's DETAILED, which the list of kernels needs and which slows every launch.
        context.nvtx_verbosity = self.trt.ProfilingVerbosity.LAYER_NAMES_ONLY
        return context, settings

    def last_errors(self) -> str:
        """What TensorRT logged since this was last asked. If it ran out of memory, that is raised."""
        text = " ".join(self._errors).rstrip(".")
        self._errors.clear()
        if "outofmemory" in text.lower().replace(" ", ""):
            raise out_of_memory(text)
        return f"{text or 'it gave no reason'}."

    def save_kernels(self) -> None:
        if self._kernels:
            self._kernels.save()

    def close(self) -> None:
        self.save_kernels()
        self._kernels = self._cache_owner = None
        self._engine = None
        self._runtime = None

    def _load_plugins(self, logger: Any, folder: Path) -> None:
        """As the builder did, so that the plan finds the same creators, TensorRT's standard ones included."""
        plugins = self.record.plugins
        embedded = any(library.embedded for library in plugins)
        paths = [str(folder.absolute() / library.path) for library in plugins if not library.embedded]
        try:
            worker.prepare_runtime(self.trt, self._runtime, logger, self.record.backend, paths, embedded)
        except worker.Refused as refusal:
            raise HostError(str(refusal)) from refusal


@contextmanager
def open_engine(folder: Path, record: EngineRecord, kernel_cache: Path | None = None) -> Iterator[Engine]:
    """The engine, with the CUDA context current throughout."""
    cuda = open_cuda()
    with cuda.current(), closing(Engine(cuda, folder, record, kernel_cache)) as engine:
        yield engine


@functools.cache
def _logger(trt: Any) -> tuple[Any, deque[str]]:
    """One for the process, because TensorRT keeps the first logger that it is given. It keeps the last errors."""
    errors: deque[str] = deque(maxlen=3)
    serious = (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR)

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if severity in serious:
                errors.append(" ".join(message.split()))

    return Logger(), errors
