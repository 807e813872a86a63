"""One execution context with its stream and buffers, in steps that can be timed apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from trt_pipeline.errors import InputError
from trt_pipeline.gpu.buffer import Buffer
from trt_pipeline.gpu.driver import EngineFailed
from trt_pipeline.gpu.engine import Engine
from trt_pipeline.gpu.feeds import FeedBatch, ShapeKey, make_request
from trt_pipeline.gpu.memory import Memory
from trt_pipeline.shapes import Array, Shape, format_shape


class Execution:
    """`bind`, then `upload`, `enqueue` and `download` as often as wanted. The CUDA context must be current.

    With `cuda_graph`, TensorRT-RTX captures and replays the engine inside `enqueue`. Classic TensorRT has no such
    setting, and leaves that to `cuda_graph.captured`. With `beside` it works in that execution's stream and memory,
    and must be closed first.
    """

    def __init__(
        self, engine: Engine, *, specialised: bool = False, cuda_graph: bool = False, beside: Execution | None = None
    ) -> None:
        self.engine = engine
        self.captures_itself = cuda_graph and engine.record.backend == "rtx"
        #: Why no CUDA graph can hold the engine at the shapes that are bound, if that is known without trying.
        self.graph_obstacle: str | None = None
        self._owns_memory = beside is None
        self.memory: Memory = beside.memory if beside else Memory(engine)
        self._inputs, self._outputs = self.memory.inputs, self.memory.outputs
        #: The inputs and outputs that are not copied from or to the host.
        self.resident: Collection[str] = ()
        self._profile = 0
        #: What the context has been told, so that a batch like the last one changes nothing in it.
        self._key: ShapeKey | None = None
        self._output_shapes: dict[str, Shape] = {}
        self._addresses: dict[str, int] = {}
        self._allocators: dict[str, Any] = {}
        try:
            self._context, self._settings = engine.create_context(
                specialised=specialised, captures_itself=self.captures_itself
            )
            size = engine.activation_bytes
            self._context.set_device_memory(self.memory.activations.reserve(size), size)
        except BaseException:
            self.close()
            raise

    @property
    def stream(self) -> Any:
        return self.memory.stream

    def infer(self, feeds: Mapping[str, ArrayLike], profile: int | None = None) -> dict[str, Array]:
        return self.serve(make_request(feeds, self.engine.inputs, self.engine.record.profiles, profile), self.enqueue)

    def serve(
        self, request: FeedBatch, launch: Callable[[], None], state: Mapping[str, Buffer] | None = None
    ) -> dict[str, Array]:
        """One batch from host memory to host memory. `launch` is `enqueue`, or a CUDA graph of it.

        The inputs and outputs in `state` have those buffers, and stay on the GPU.
        """
        self.resident = state = state or {}
        self._inputs, self._outputs = (
            {name: state.get(name, own) for name, own in side.items()}
            for side in (self.memory.inputs, self.memory.outputs)
        )
        self.bind_request(request)
        self.upload()
        launch()
        self.download()
        self.stream.synchronize()
        return {name: buffer.array.copy() for name, buffer in self._copied(self._outputs).items()}

    def bind(self, feeds: Mapping[str, ArrayLike], profile: int | None = None) -> None:
        self.bind_request(make_request(feeds, self.engine.inputs, self.engine.record.profiles, profile))

    def bind_request(self, request: FeedBatch) -> None:
        """Put the batch into pinned memory, and give TensorRT the profile, the shapes and every address."""
        self.stream.synchronize()  # an interrupted call may have left work that reads what changes here
        if reshaped := request.key != self._key:
            self._key, self._addresses = None, {}
            if request.profile != self._profile:
                self._context.set_optimization_profile_async(request.profile, self.stream.handle)
                self._profile = request.profile
            self._set_shapes({name: values.shape for name, values in request.arrays.items()})
            self._output_shapes = {name: tuple(self._context.get_tensor_shape(name)) for name in self._outputs}
            self._key = request.key
        for name, buffer in self._inputs.items():
            self._place(name, buffer, request.arrays[name].shape)
            if name not in self.resident:
                buffer.array[...] = request.arrays[name]
        for name, buffer in self._outputs.items():
            if name in self._allocators:
                continue
            if -1 in self._output_shapes[name]:
                self._allocators[name] = _allocator(self.engine, buffer)
                self._context.set_output_allocator(name, self._allocators[name])
            else:
                self._place(name, buffer, self._output_shapes[name])
        if reshaped:
            self.graph_obstacle = self._find_graph_obstacle()

    def upload(self) -> None:
        for buffer in self._copied(self._inputs).values():
            buffer.upload()

    def enqueue(self) -> None:
        if self._context.execute_async_v3(self.stream.handle):
            return
        for allocator in self._allocators.values():
            if allocator.failures:
                raise allocator.failures.pop()
        raise EngineFailed(f"TensorRT could not run the engine: {self.engine.last_errors()}")

    def download(self) -> None:
        for buffer in self._copied(self._outputs).values():
            buffer.download()

    def fetch(self, names: Iterable[str]) -> dict[str, Array]:
        """Some of the last run's outputs, for when all of them together would not fit in host memory."""
        return {name: self._outputs[name].fetch() for name in names}

    def time_layers(self, runs: int) -> list[dict[str, float]]:
        """Milliseconds by layer for each run. It needs a context of its own, made without `cuda_graph`.

        A profiler cannot be taken off again, and sees nothing inside a CUDA graph.
        """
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
        self.memory.drain()
        self._context = None
        self._settings, self._allocators = None, {}
        if self._owns_memory:
            self.memory.close()

    def _copied(self, buffers: Mapping[str, Buffer]) -> Mapping[str, Buffer]:
        return {name: one for name, one in buffers.items() if name not in self.resident} if self.resident else buffers

    def _find_graph_obstacle(self) -> str | None:
        if self.captures_itself:
            capturable = self._context.is_stream_capturable(self.stream.handle)
            return None if capturable else "TensorRT-RTX says that it cannot be captured, as for loops and branches"
        if name := next(iter(self._allocators), None):
            return f'the shape of "{name}" depends on the data, so TensorRT waits for the GPU midway'
        if name := next(filter(self.engine.is_on_host, self._outputs), None):
            return f'TensorRT computes "{name}" on the host, which a graph would not repeat'
        return None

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
        address = buffer.reserve(buffer.nbytes)
        if address != self._addresses.get(name) and not self._context.set_tensor_address(name, address):
            raise EngineFailed(f'TensorRT refused the memory for "{name}": {self.engine.last_errors()}')
        self._addresses[name] = address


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
