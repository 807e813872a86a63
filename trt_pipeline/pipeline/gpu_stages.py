"""The stages that run the engine: `verify` and `bench`. They measure this host, so they are never cached."""

from __future__ import annotations

from trt_pipeline.bundle.compatibility import require_runnable
from trt_pipeline.bundle.manifest import StageRecord
from trt_pipeline.errors import HostError
from trt_pipeline.pipeline.job import Job


def require_gpu_stack() -> None:
    """Raise a `HostError` unless this host has a GPU and the packages that drive it."""
    from trt_pipeline import host

    host.require_gpu()


def why_not_runnable(job: Job) -> str | None:
    assert job.manifest.engine
    try:
        require_gpu_stack()
        require_runnable(job.manifest.engine)
    except HostError as error:
        return str(error)
    return None


def verify(job: Job) -> StageRecord:
    raise HostError("this version cannot run engines")


def bench(job: Job) -> StageRecord:
    raise HostError("this version cannot run engines")
