"""The CUDA driver, through pycuda."""

from __future__ import annotations

import atexit
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from trt_pipeline import host
from trt_pipeline.errors import CheckFailed, HostError

INSTALL_HINT = 'Install trt-pipeline with its "gpu" extra'


class EngineFailed(CheckFailed):
    """The engine loaded, and then failed while it ran."""


@dataclass(frozen=True)
class Cuda:
    """The first visible GPU and its primary context, which is the one that TensorRT and PyTorch work in."""

    driver: Any
    device: Any
    context: Any

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context current in this thread, and turn the driver's errors into ours."""
        try:
            self.context.push()
            try:
                yield
            finally:
                self.context.pop()
        except self.driver.MemoryError as error:
            raise out_of_memory(str(error)) from error
        except self.driver.Error as error:
            raise EngineFailed(f"the engine failed on the GPU: {error}.") from error


def out_of_memory(detail: str) -> HostError:
    return HostError(f"the GPU ran out of memory ({detail}). Stop its other users, or lower the largest shape.")


def require_driver() -> Any:
    """`pycuda.driver`, started, or a `HostError` that says whether the GPU or the package is missing."""
    host.require_gpu()
    try:
        driver = import_module("pycuda.driver")
    except ImportError as error:
        raise HostError(f"pycuda cannot be imported ({error}). {INSTALL_HINT}.") from error
    try:
        driver.init()
    except driver.Error as error:
        raise HostError(f"pycuda cannot start the CUDA driver: {error}.") from error
    return driver


def open_cuda() -> Cuda:
    return _retain(require_driver())


@functools.cache
def _retain(driver: Any) -> Cuda:
    """Once for the process, as the CUDA runtime does: pycuda's `detach` leaves a primary context on the stack."""
    try:
        device = driver.Device(0)
        context = device.retain_primary_context()
    except driver.Error as error:
        raise HostError(f"the GPU cannot be used: {error}. Another process may hold it, or all its memory.") from error
    atexit.register(context.detach)  # pycuda's destructor would use cuCtxDetach, which is not for primary contexts
    return Cuda(driver, device, context)
