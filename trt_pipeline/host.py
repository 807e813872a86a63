"""What this machine has, found without importing anything heavy."""

from __future__ import annotations

import ctypes
import functools
import sys
from importlib import metadata

from trt_pipeline.errors import HostError
from trt_pipeline.records.engine import Gpu

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76


def package_version(*distributions: str) -> str | None:
    """The version of the first of these that is installed."""
    for distribution in distributions:
        try:
            return metadata.version(distribution)
        except metadata.PackageNotFoundError:
            continue
    return None


def find_gpu() -> Gpu | None:
    try:
        return require_gpu()
    except HostError:
        return None


@functools.cache
def require_gpu() -> Gpu:
    """The first visible GPU, straight from the driver, so that building does not need pycuda."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError as error:
        raise HostError(f"this host has no GPU: the NVIDIA driver ({_DRIVER}) is not installed") from error

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            raise HostError(f"this host has no usable GPU: {function} failed with CUDA error {status}")

    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDeviceGetAttribute", ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
    call("cuDeviceGetAttribute", ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
    call("cuDriverGetVersion", ctypes.byref(version))
    return Gpu(
        name=name.value.decode(),
        architecture=f"sm_{major.value}{minor.value}",
        cuda_driver=f"{version.value // 1000}.{version.value % 1000 // 10}",
    )
