"""One tensor's memory: pinned on the host, and its twin on the GPU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from trt_pipeline.shapes import Array, Shape

#: What the driver's allocations have, and what TensorRT asks of a tensor's address.
_ALIGNMENT = 256


class Buffer:
    """Both sides only grow, so that shapes seen before cost no allocation. Copies are queued on `stream`."""

    def __init__(self, driver: Any, stream: Any, dtype: np.dtype[Any], *, on_host: bool) -> None:
        self._driver, self._stream, self._dtype = driver, stream, dtype
        #: TensorRT keeps some shape tensors in host memory.
        self._on_host = on_host
        self._pinned: Array = np.empty(0, np.uint8)
        self._allocation: Any = None
        self.address = self._capacity = 0
        self.shape: Shape = (0,)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self._dtype.itemsize

    @property
    def array(self) -> Array:
        """A view of the pinned memory. The stream must be idle while it is read or written."""
        return self._bytes().view(self._dtype).reshape(self.shape)

    @property
    def placeholder(self) -> Array:
        """Its shape and type, in no memory."""
        return np.broadcast_to(np.zeros((), self._dtype), self.shape)

    def reserve(self, nbytes: int, alignment: int = _ALIGNMENT) -> int:
        """The address of at least `nbytes` for TensorRT. It is never null, even for an empty tensor."""
        nbytes = max(nbytes, 1)
        if self._on_host:
            return int(self._pin(nbytes).ctypes.data)
        if nbytes > self._capacity or self.address % alignment:
            self._stream.synchronize()
            self._free_device()
            self._allocation = self._driver.mem_alloc(nbytes + max(alignment - _ALIGNMENT, 0))
            self.address, self._capacity = -(-int(self._allocation) // alignment) * alignment, nbytes
        return self.address

    def upload(self) -> None:
        if self.nbytes and not self._on_host:
            self._driver.memcpy_htod_async(self.address, self._bytes(), self._stream)

    def download(self) -> None:
        if self.nbytes and not self._on_host:
            self._driver.memcpy_dtoh_async(self._bytes(), self.address, self._stream)

    def fetch(self) -> Array:
        """Download now, into an array of the caller's own, and keep no pinned memory for it."""
        self.download()
        self._stream.synchronize()
        values = self.array.copy()
        if not self._on_host:
            self._pinned = np.empty(0, np.uint8)
        return values

    def close(self) -> None:
        """The stream must be idle. pycuda frees pinned memory when its last view goes."""
        self._free_device()
        self._pinned, self._stream = np.empty(0, np.uint8), None

    def _bytes(self) -> Array:
        # As bytes, because Python's buffer protocol knows neither bfloat16 nor FP8.
        return self._pin(self.nbytes)[: self.nbytes]

    def _pin(self, nbytes: int) -> Array:
        if nbytes > self._pinned.size:
            self._stream.synchronize()
            self._pinned = self._driver.pagelocked_empty(nbytes, np.uint8)
        return self._pinned

    def _free_device(self) -> None:
        if self._allocation is not None:
            self._allocation.free()
        self._allocation, self.address, self._capacity = None, 0, 0
