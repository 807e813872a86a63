"""Replaying an engine as a CUDA graph, which spares launching each kernel.

TensorRT-RTX does that by itself. A classic engine is captured through cuda-bindings, as pycuda has no API for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from trt_pipeline.gpu.driver import INSTALL_HINT, EngineFailed
from trt_pipeline.gpu.execution import Execution


class NotCapturable(Exception):
    """Says why the engine has to be launched kernel by kernel."""


@contextmanager
def captured(execution: Execution) -> Iterator[Callable[[], None]]:
    """A stand-in for `execution.enqueue`, good for as long as the shapes and addresses stay as they are bound."""
    if execution.graph_obstacle:
        raise NotCapturable(execution.graph_obstacle)
    if execution.captures_itself:
        yield execution.enqueue
        return
    try:
        cu = import_module("cuda.bindings.driver")
    except ImportError as error:
        raise NotCapturable(f"cuda-bindings is not installed. {INSTALL_HINT}") from error

    # The first run after a change of shape allocates memory, which a capture does not allow.
    execution.enqueue()
    execution.stream.synchronize()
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
