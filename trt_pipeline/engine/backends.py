"""Which TensorRTs are installed, and which one builds."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from trt_pipeline import host
from trt_pipeline.engine.build import build_test_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.engine.targets import RTX_ARCHITECTURES, rtx_targets
from trt_pipeline.errors import HostError, InputError, PipelineError, quoted
from trt_pipeline.records.engine import MODULES, Backend, BackendName

INSTALL_HINTS: dict[BackendName, str] = {
    "tensorrt": 'Install it with "pip install tensorrt", or use an NGC TensorRT image or JetPack, which have it.',
    "rtx": 'Install it with "pip install tensorrt-rtx" (x86-64 only).',
}
_OLDEST_CLASSIC, _SAME_CAPABILITY_SINCE = (10, 3), (10, 9)


def find_backend(name: BackendName) -> Backend | None:
    module = MODULES[name]
    if find_spec(module) is None:
        return None
    # Package metadata spares loading the library. JetPack's leaves out the fourth part, though, as may others.
    version = host.package_version(module, f"{module}_cu13", f"{module}_cu12") or ""
    if not (version.count(".") == 3 and version.replace(".", "").isdecimal()):
        version = import_tensorrt(name).__version__
    return Backend(name=name, version=version)


def import_tensorrt(name: BackendName) -> Any:
    """The `tensorrt` or `tensorrt_rtx` module."""
    try:
        return import_module(MODULES[name])
    except (ImportError, OSError) as error:
        raise HostError(f"cannot import {MODULES[name]}: {error}. {INSTALL_HINTS[name]}") from error


def preferred_backend(choice: str = "auto") -> Backend | None:
    """The backend that `choice` means on this host, if it is installed."""
    if choice != "auto":
        return find_backend("rtx" if choice == "rtx" else "tensorrt")
    if host.find_gpu():
        return find_backend("tensorrt") or find_backend("rtx")
    return find_backend("rtx") or find_backend("tensorrt")


def assumed_backend(choice: str = "auto") -> Backend | None:
    """The backend to prepare a graph for. One that is named but not installed is taken to be its oldest release."""
    if (installed := preferred_backend(choice)) or choice == "auto":
        return installed
    return Backend(name="rtx", version="1.7") if choice == "rtx" else Backend(name="tensorrt", version="10.3")


def require_backend(options: BuildOptions) -> Backend:
    """The backend that will build, once it is known to honour every one of `options`."""
    backend = preferred_backend(options.backend)
    if backend is None:
        name: BackendName = "tensorrt" if options.backend == "tensorrt" else "rtx"
        what = {"auto": "no TensorRT", "tensorrt": "no classic TensorRT", "rtx": "no TensorRT-RTX"}[options.backend]
        raise HostError(f"this host has {what}. {INSTALL_HINTS[name]}", key=("build", "backend"))
    (_check_rtx if backend.name == "rtx" else _check_classic)(backend, options)
    for position, library in enumerate(options.plugins):
        if not library.is_file():
            raise HostError(f"the plugin library {library} does not exist.", key=("build", "plugins", position))
    return backend


def _check_rtx(backend: Backend, options: BuildOptions) -> None:
    targets = rtx_targets(backend, options.gpus)
    if options.hardware_compatibility != "none":
        raise InputError(
            f"hardware_compatibility is for classic TensorRT, and this run builds with {backend}, whose plans run "
            "on every architecture in build.gpus. Remove the key, or set backend: tensorrt.",
            key=("build", "hardware_compatibility"),
        )
    if targets[0] not in RTX_ARCHITECTURES:  # NVIDIA does not list this GPU, so only a build can tell
        try:
            build_test_engine(backend, BuildOptions(gpus=targets))
        except PipelineError as error:
            raise HostError(
                f"{backend} cannot build for this host's {host.require_gpu().name} ({targets[0]}). Use classic "
                f"TensorRT, or set build.gpus to build for other hosts. A test build failed: {error}",
                key=("build", "backend"),
            ) from error


def _check_classic(backend: Backend, options: BuildOptions) -> None:
    if backend.release < _OLDEST_CLASSIC:
        raise HostError(f"{backend} is too old: 10.3 or later is needed. {INSTALL_HINTS['tensorrt']}")
    if options.hardware_compatibility == "same_compute_capability" and backend.release < _SAME_CAPABILITY_SINCE:
        raise HostError(
            f"same_compute_capability needs TensorRT 10.9 or later, and this host has {backend}.",
            key=("build", "hardware_compatibility"),
        )
    try:
        gpu = host.require_gpu()
    except HostError as error:
        raise HostError(
            f"{backend} builds on a GPU, and {error}. Use backend: rtx, or stop with --until check.",
            key=("build", "backend"),
        ) from error
    portable = options.hardware_compatibility == "ampere_plus" and int(gpu.architecture[3:]) >= 80
    if others := [name for name in options.gpus if name != gpu.architecture and not (portable and int(name[3:]) >= 80)]:
        raise HostError(
            f"{backend} builds for the GPU that it runs on, here {gpu.name} ({gpu.architecture}), not for "
            f"{quoted(others)}. Build on that GPU, or set hardware_compatibility: ampere_plus.",
            key=("build", "gpus"),
        )
