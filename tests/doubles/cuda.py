"""A strict stand-in for `pycuda.driver` and cuda-bindings' graph functions.

Queued work really is put off until its stream is synchronised, and misuse that a GPU would let through now and
then fails every time. Time is simulated, with one engine for compute and one for each direction of copying.
"""

import enum
import gc
import itertools
import threading
import weakref
from collections import defaultdict
from types import ModuleType, SimpleNamespace

import numpy as np


class Misuse(AssertionError):
    """The code under test broke a rule of CUDA or TensorRT."""


class Error(Exception): ...


class OutOfMemory(Error): ...


class LogicError(Error): ...


class Status(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901


class Device:
    """The state of the pretend GPU."""

    def __init__(self):
        self.memory_bytes = 1 << 32
        self.bytes_per_ms = 1e7
        #: Set when a kernel faults. From then on every call fails, as on a real GPU.
        self.fault = None
        self.allocations, self.allocation_count = {}, 0
        self.streams = weakref.WeakValueDictionary()
        self.graphs, self.graph_launches = set(), 0
        self.alive = weakref.WeakSet()
        self.misuses = []
        self.now, self.free_at = 0.0, defaultdict(float)
        self.numbers = itertools.count(1)
        self.pushes = defaultdict(int)

    def require(self, condition, misuse):
        if not condition:
            self.misuses.append(misuse)
            raise Misuse(misuse)

    def enter(self, what):
        self.require(self.pushes[threading.get_ident()], f"{what} with no current context")
        if self.fault:
            raise LogicError(f"{what} failed: {self.fault}")

    def locate(self, address, nbytes, what):
        """The allocation that holds these bytes."""
        found = next((a for a in self.allocations.values() if a.address <= address < a.address + a.size), None)
        self.require(found, f"{what} is at an address that is not allocated")
        self.require(address + nbytes <= found.address + found.size, f"{what} is undersized")
        return found

    def assert_clean(self):
        if self.alive:
            gc.collect()
        assert not self.misuses, self.misuses
        assert not any(self.pushes.values()), "the context was pushed more often than popped"
        assert not self.allocations, f"{len(self.allocations)} device allocations leaked"
        assert not self.graphs, "a CUDA graph leaked"
        assert not self.alive, f"leaked: {sorted(type(item).__name__ for item in self.alive)}"


class Allocation:
    def __init__(self, device, size):
        device.enter("mem_alloc")
        device.require(not any(s.captured is not None for s in device.streams.values()), "mem_alloc during a capture")
        if size <= 0:
            raise LogicError("cuMemAlloc failed: invalid argument")
        if size + sum(other.size for other in device.allocations.values()) > device.memory_bytes:
            raise OutOfMemory("cuMemAlloc failed: out of memory")
        # No better aligned than the driver promises.
        self.device, self.size, self.address = device, size, (next(device.numbers) << 40) + 256
        self.content, self.users = b"", 0
        device.allocations[self.address] = self
        device.allocation_count += 1

    def __int__(self):
        return self.address

    def read(self, nbytes, what):
        self.device.require(len(self.content) >= nbytes, f"{what} is read before it is written")
        return self.content[:nbytes]

    def free(self):
        self.device.require(self.device.allocations.pop(self.address, None), "memory is freed twice")
        self.device.require(not self.users or self.device.fault, "memory is freed while queued work uses it")


class PinnedBlock:
    def __init__(self, device):
        self.device, self.users = device, 0
        device.alive.add(self)


class Pinned(np.ndarray):
    """Pinned memory, and any view of it. Ways of reading that get past these guards find NaN."""

    block = None

    def __array_finalize__(self, source):
        self.block = getattr(source, "block", None)

    def _idle(self, verb):
        self.block.device.require(not self.block.users, f"pinned memory is {verb} before synchronisation")
        return self.view(np.ndarray)

    def copy(self):
        return self._idle("read").copy()

    def __setitem__(self, index, values):
        self._idle("written")[index] = values


class Stream:
    def __init__(self, device, flags):
        device.enter("Stream")
        self.blocking = not flags & 1
        self.device, self.handle = device, next(device.numbers)
        self.queue, self.clock = [], 0.0
        #: While a capture is under way, the work that it has caught.
        self.captured, self.invalidated = None, False
        device.streams[self.handle] = self
        device.alive.add(self)

    def submit(self, action, uses=(), engine=None, milliseconds=0.0):
        if self.captured is not None:
            self.captured.append((action, uses, engine, milliseconds))
            return
        device = self.device
        for memory in uses:
            memory.users += 1
        self.queue.append((action, uses))
        self.clock = max(self.clock, device.now, device.free_at[engine]) + milliseconds
        if engine:
            device.free_at[engine] = self.clock

    def synchronize(self):
        self.device.enter("cuStreamSynchronize")
        self.device.require(self.captured is None, "a stream is synchronised during its capture")
        queue, self.queue = self.queue, []
        for action, uses in queue:
            action()
            for memory in uses:
                memory.users -= 1
        self.device.now = max(self.device.now, self.clock)
        self.device.enter("cuStreamSynchronize")


class Event:
    def __init__(self, device):
        device.enter("Event")
        self.device, self.stream, self.time = device, None, None
        device.alive.add(self)

    def record(self, stream):
        self.device.enter("Event.record")
        self.stream, self.time = stream, None
        moment = max(stream.clock, self.device.now)
        stream.submit(lambda: setattr(self, "time", moment))

    def synchronize(self):
        self.stream.synchronize()

    def time_till(self, end):
        self.device.require(None not in (self.time, end.time), "an event is read before synchronisation")
        return end.time - self.time


class Context:
    def __init__(self, device):
        self.device = device

    def push(self):
        self.device.pushes[threading.get_ident()] += 1

    def detach(self):
        """Only called when the process ends."""

    def pop(self):
        self.device.require(self.device.pushes[threading.get_ident()], "the context is popped more often than pushed")
        self.device.pushes[threading.get_ident()] -= 1


def pycuda_driver(device):
    def pagelocked_empty(shape, dtype):
        device.enter("pagelocked_empty")
        array = np.full(shape, 0xFF, dtype).view(Pinned)
        array.block = PinnedBlock(device)
        return array

    def check_copy(host, address, what):
        device.enter(what)
        device.require(isinstance(host, Pinned), f"{what} with memory that is not pinned")
        memoryview(host)  # pycuda takes it through the buffer protocol
        return host.view(np.ndarray), device.locate(address, host.nbytes, f"the buffer of {what}")

    def memcpy_htod_async(dest, src, stream):
        host, memory = check_copy(src, dest, "memcpy_htod_async")

        def copy():
            memory.content = host.tobytes()

        stream.submit(copy, (memory, src.block), "upload", host.nbytes / device.bytes_per_ms)

    def memcpy_dtoh_async(dest, src, stream):
        host, memory = check_copy(dest, src, "memcpy_dtoh_async")
        if not dest.block.users:  # or else an upload from it is still ahead in the queue
            host.view(np.uint8)[...] = 0xFF

        def copy():
            if not device.fault:
                host[...] = np.frombuffer(memory.read(host.nbytes, "device memory"), host.dtype).reshape(host.shape)

        stream.submit(copy, (memory, dest.block), "download", host.nbytes / device.bytes_per_ms)

    handle = SimpleNamespace(retain_primary_context=lambda: Context(device), pci_bus_id=lambda: "0000:01:00.0")
    return module(
        "pycuda.driver",
        init=lambda: None,
        Device=lambda ordinal: [handle][ordinal],
        Stream=lambda flags=0: Stream(device, flags),
        Event=lambda: Event(device),
        mem_alloc=lambda size: Allocation(device, size),
        pagelocked_empty=pagelocked_empty,
        memcpy_htod_async=memcpy_htod_async,
        memcpy_dtoh_async=memcpy_dtoh_async,
        Error=Error,
        MemoryError=OutOfMemory,
    )


class Graph:
    def __init__(self, device, work):
        self.work = work
        device.graphs.add(self)


def cuda_bindings_driver(device):
    """Like the real module, each function returns a tuple that starts with a status."""
    ok = Status.CUDA_SUCCESS

    def begin(stream, mode):
        device.enter("cuStreamBeginCapture")
        device.require(not stream.blocking, "a capture keeps other threads from the default stream")
        stream.captured, stream.invalidated = [], False
        return (ok,)

    def end(stream):
        work, stream.captured = stream.captured, None
        return (Status.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, None) if stream.invalidated else (ok, Graph(device, work))

    def launch(executable, stream):
        device.enter("cuGraphLaunch")
        device.require(executable in device.graphs, "a destroyed graph is launched")
        device.graph_launches += 1
        for work in executable.work:
            stream.submit(*work)
        return (ok,)

    def destroy(graph):
        device.graphs.remove(graph)
        return (ok,)

    return module(
        "cuda.bindings.driver",
        CUstream=lambda handle: device.streams[handle],
        CUstreamCaptureMode=enum.Enum("CUstreamCaptureMode", "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL"),
        cuStreamBeginCapture=begin,
        cuStreamEndCapture=end,
        cuGraphInstantiate=lambda graph, flags: (ok, Graph(device, graph.work)),
        cuGraphLaunch=launch,
        cuGraphDestroy=destroy,
        cuGraphExecDestroy=destroy,
    )


def module(name, /, **members):
    made = ModuleType(name)
    vars(made).update(members)
    return made
