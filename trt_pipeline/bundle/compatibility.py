"""Whether a plan can run on a given host. `cpp/src/host.cpp` gives the same reasons, word for word."""

from __future__ import annotations

from trt_pipeline import host
from trt_pipeline.engine.backends import INSTALL_HINTS, find_backend
from trt_pipeline.errors import HostError
from trt_pipeline.records.engine import Backend, EngineRecord, Gpu

_AMPERE = 80
_REBUILD = 'Run "trt-pipeline rebuild" on this host'


def require_runnable(engine: EngineRecord) -> Gpu:
    """This host's GPU, or a `HostError` with the one reason why the plan cannot run here."""
    gpu = host.require_gpu()
    if problem := incompatibility(engine, find_backend(engine.backend), gpu):
        raise HostError(problem)
    return gpu


def incompatibility(engine: EngineRecord, backend: Backend | None, gpu: Gpu) -> str | None:
    """One sentence on why `engine` cannot run under `backend` on `gpu`, and one on what to do. `None` if it can."""
    needed = Backend(name=engine.backend, version=engine.tensorrt_version)
    if backend is None:
        return f"the plan needs {needed}, which is not installed. {INSTALL_HINTS[needed.name]}"
    if backend.name != needed.name or not _same_version(backend.version, needed.version):
        return f"the plan was built by {needed}, and this host has {backend}. {_REBUILD}, or install that version."
    return _wrong_gpu(engine, gpu)


def _same_version(first: str, second: str) -> bool:
    """TensorRT 10.3 tells Python only three parts, so a fourth counts only if both sides have one."""
    brief, full = sorted((first.split("."), second.split(".")), key=len)
    return brief in (full, full[:3])


def _wrong_gpu(engine: EngineRecord, gpu: Gpu) -> str | None:
    found = f"this host's {gpu.name} is {gpu.architecture}"
    if engine.hardware_compatibility == "ampere_plus":
        if int(gpu.architecture.removeprefix("sm_")) >= _AMPERE:
            return None
        return f"the plan was built for sm_{_AMPERE} and later, and {found}. {_REBUILD}."
    if lacking := engine.excluded_gpus.get(gpu.architecture):
        return f"the plan uses {lacking}, and {found}, which lacks it. Run the recipe again with another precision."
    if gpu.architecture not in engine.gpus:
        how = ", with this GPU in build.gpus if that is set" if engine.backend == "rtx" else ""
        return f"the plan was built for {', '.join(engine.gpus)}, and {found}. {_REBUILD}{how}."
    # TensorRT would load it, with only a warning that this is unsupported and can deadlock.
    if engine.hardware_compatibility == "none" and engine.built_on not in (None, gpu.name):
        return (
            f"the plan was built for {engine.built_on} alone, and this host has {gpu.name}. "
            f"{_REBUILD}, or build with hardware_compatibility: same_compute_capability."
        )
    return None
