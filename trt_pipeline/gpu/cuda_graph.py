"""Replaying an engine as a CUDA graph, which spares launching each kernel. pycuda has no API for that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from trt_pipeline.gpu.driver import INSTALL_HINT, EngineFailed
from trt_pipeline.gpu.execution import Execution


class NotCapturable(Exception):
    """Says why the engine has to be launched kernel by kernel."""


def require_capturable(execution: Execution) -> Any:
    """cuda-bindings' driver module, unless `execution`, which has run, is known not to fit a graph."""
    try:
        cu = import_module("cuda.bindings.driver")
    except ImportError as error:
        raise NotCapturable(f"cuda-bindings is not installed. {INSTALL_HINT}") from error
    engine = execution.engine
    if names := execution.data_dependent:
        raise NotCapturable(f'the shape of "{names[0]}" depends on the data, so TensorRT waits for the GPU midway')
    if names := [spec.name for spec in engine.outputs if engine.is_on_host(spec.name)]:
        raise NotCapturable(f'TensorRT computes "{names[0]}" on the host, which a graph would not repeat')
    if not execution.is_capturable():
        raise NotCapturable("TensorRT says that this engine cannot be captured")
    return cu


@contextmanager
def captured(execution: Execution) -> Iterator[Callable[[], None]]:
    """A stand-in for `execution.enqueue`, good for as long as the shapes and addresses stay as they are bound."""
    # The first run after a change of shape allocates memory, which a capture does not allow.
    execution.enqueue()
    execution.stream.synchronize()
    cu = require_capturable(execution)

    stream = cu.CUstream(execution.stream.handle)
    try:
        executable = _capture(cu, stream, execution)
    except RuntimeError as error:  # cuda-bindings looks the driver's functions up on first use
        raise NotCapturable(f"cuda-bindings cannot use this driver: {error}") from error

    def launch() -> None:
        if status := cu.cuGraphLaunch(executable, stream)[0]:
            raise EngineFailed(f"the engine failed on the GPU: cuGraphLaunch gave {status.name}.")

    try:
        yield launch
    finally:
        cu.cuGraphExecDestroy(executable)  # the driver lets a launch that is under way finish


def _capture(cu: Any, stream: Any, execution: Execution) -> Any:
    if status := cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)[0]:
        raise NotCapturable(f"cuStreamBeginCapture gave {status.name}")
    refusal = ""
    try:
        execution.enqueue()
    except EngineFailed as error:
        refusal = str(error).rstrip(".")
    finally:
        status, graph = cu.cuStreamEndCapture(stream)
    if not status:
        status, executable = (status, None) if refusal else cu.cuGraphInstantiate(graph, 0)
        cu.cuGraphDestroy(graph)
    if status or refusal:
        raise NotCapturable(f"the capture failed, as it does for loops and branches ({refusal or status.name})")
    return executable
