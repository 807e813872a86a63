"""One execution context with its stream and buffers, in steps that can be timed apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from numpy.typing import ArrayLike

from trt_pipeline.errors import InputError
from trt_pipeline.gpu.buffer import Buffer
from trt_pipeline.gpu.driver import EngineFailed
from trt_pipeline.gpu.engine import Engine
from trt_pipeline.gpu.feeds import choose_profile, conform, numpy_dtype
from trt_pipeline.shapes import Array, Shape, format_shape


class Execution:
    """`bind`, then `upload`, `enqueue` and `download` as often as wanted. The CUDA context must be current."""

    def __init__(self, engine: Engine, *, specialised: bool = False) -> None:
        self.engine = engine
        driver = engine.cuda.driver
        self.stream = driver.Stream()
        self._inputs, self._outputs = (
            {s.name: Buffer(driver, self.stream, numpy_dtype(s), on_host=engine.is_on_host(s.name)) for s in specs}
            for specs in (engine.inputs, engine.outputs)
        )
        self._context, self._settings = engine.create_context(specialised=specialised)
        self._profile = 0
        self._allocators: dict[str, Any] = {}

    @property
    def data_dependent(self) -> list[str]:
        """The outputs whose shapes are known only once the engine has run."""
        return list(self._allocators)

    def infer(self, feeds: Mapping[str, ArrayLike], profile: int | None = None) -> dict[str, Array]:
        self.bind(feeds, profile)
        self.upload()
        self.enqueue()
        self.download()
        self.stream.synchronize()
        return {name: buffer.array.copy() for name, buffer in self._outputs.items()}

    def bind(self, feeds: Mapping[str, ArrayLike], profile: int | None = None) -> None:
        """Put `feeds` into pinned memory, and give TensorRT the profile, the shapes and every address."""
        arrays = conform(feeds, self.engine.inputs)
        shapes = {name: values.shape for name, values in arrays.items()}
        profile = choose_profile(self.engine.record.profiles, shapes, profile)
        self.stream.synchronize()  # an interrupted call may have left work that reads what changes here
        if profile != self._profile:
            self._context.set_optimization_profile_async(profile, self.stream.handle)
            self._profile = profile
        self._set_shapes(shapes)
        for name, buffer in self._inputs.items():
            self._place(name, buffer, shapes[name])
            buffer.array[...] = arrays[name]
        for name, buffer in self._outputs.items():
            shape = tuple(self._context.get_tensor_shape(name))
            if name in self._allocators:
                continue
            if -1 in shape:
                self._allocators[name] = _allocator(self.engine, buffer)
                self._context.set_output_allocator(name, self._allocators[name])
            else:
                self._place(name, buffer, shape)

    def upload(self) -> None:
        for buffer in self._inputs.values():
            buffer.upload()

    def enqueue(self) -> None:
        if self._context.execute_async_v3(self.stream.handle):
            return
        for allocator in self._allocators.values():
            if allocator.failures:
                raise allocator.failures.pop()
        raise EngineFailed(f"TensorRT could not run the engine: {self.engine.last_errors()}")

    def download(self) -> None:
        for buffer in self._outputs.values():
            buffer.download()

    def fetch(self, names: Iterable[str]) -> dict[str, Array]:
        """Some of the last run's outputs, for when all of them together would not fit in host memory."""
        return {name: self._outputs[name].fetch() for name in names}

    def is_capturable(self) -> bool:
        """False if TensorRT knows that a CUDA graph cannot hold this engine. Only TensorRT-RTX can tell."""
        return self.engine.record.backend != "rtx" or bool(self._context.is_stream_capturable(self.stream.handle))

    def time_layers(self, runs: int) -> list[dict[str, float]]:
        """Milliseconds by layer for each run. A profiler cannot be taken off, so this context stays slow."""
        times: list[dict[str, float]] = []

        class Profiler(self.engine.trt.IProfiler):  # type: ignore[misc,name-defined]
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                times[-1][layer_name] += ms  # a layer in a loop reports every pass

        self._context.profiler = Profiler()
        for _ in range(runs):
            times.append(defaultdict(float))
            self.enqueue()
            self.stream.synchronize()
        return times

    def close(self) -> None:
        with suppress(self.engine.cuda.driver.Error):  # after a fault every call fails, and the first one said why
            self.stream.synchronize()
        self._context = None
        self._settings, self._allocators = None, {}
        for buffer in (*self._inputs.values(), *self._outputs.values()):
            buffer.close()
        self.stream = None

    def _set_shapes(self, shapes: Mapping[str, Shape]) -> None:
        fits = all(self._context.set_input_shape(name, shape) for name, shape in shapes.items())
        try:
            # It also lists the outputs in host memory, which have no address yet.
            fits = fits and shapes.keys().isdisjoint(self._context.infer_shapes())
        except RuntimeError:  # each is in range, and they contradict each other
            fits = False
        if not fits:
            listing = ", ".join(f"{name} {format_shape(shape)}" for name, shape in shapes.items())
            raise InputError(f"the engine cannot take {listing}: {self.engine.last_errors()}")

    def _place(self, name: str, buffer: Buffer, shape: Shape) -> None:
        buffer.shape = shape
        if not self._context.set_tensor_address(name, buffer.reserve(buffer.nbytes)):
            raise EngineFailed(f'TensorRT refused the memory for "{name}": {self.engine.last_errors()}')


def _allocator(engine: Engine, buffer: Buffer) -> Any:
    """TensorRT calls this for memory and with the final shape, both before `execute_async_v3` returns."""
    driver_error = engine.cuda.driver.Error

    class Allocator(engine.trt.IOutputAllocator):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            super().__init__()
            #: TensorRT's bindings swallow what a callback raises, so it waits here.
            self.failures: list[Exception] = []

        def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
            try:
                return buffer.reserve(size, alignment)
            except driver_error as error:
                self.failures.append(error)
                return 0

        def notify_shape(self, name: str, shape: Any) -> None:
            buffer.shape = tuple(shape)

    return Allocator()
