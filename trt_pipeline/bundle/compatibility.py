"""Whether a plan can run on a given host."""

from __future__ import annotations

from trt_pipeline import host
from trt_pipeline.engine.backends import INSTALL_HINTS, find_backend
from trt_pipeline.errors import HostError
from trt_pipeline.records.engine import Backend, EngineRecord, Gpu


def require_runnable(engine: EngineRecord) -> Gpu:
    """This host's GPU, or a `HostError` with the one reason why the plan cannot run here."""
    gpu = host.require_gpu()
    if problem := incompatibility(engine, find_backend(engine.backend), gpu):
        raise HostError(problem)
    return gpu


def incompatibility(engine: EngineRecord, backend: Backend | None, gpu: Gpu) -> str | None:
    needed = Backend(name=engine.backend, version=engine.tensorrt_version)
    if backend is None:
        return f"the plan needs {needed}, which is not installed. {INSTALL_HINTS[needed.name]}"
    if backend != needed:
        return f"the plan was built by {needed}, and this host has {backend}. Install that version, or rebuild it here."
    portable = engine.hardware_compatibility == "ampere_plus" and int(gpu.architecture[3:]) >= 80
    if gpu.architecture not in engine.gpus and not portable:
        return (
            f"the plan was built for {', '.join(engine.gpus)}, and this host's {gpu.name} is {gpu.architecture}. "
            "Rebuild it here."
        )
    return None
