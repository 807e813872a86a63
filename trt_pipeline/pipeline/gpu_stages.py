"""The stages that run the engine: `verify` and `bench`. They measure this host, so they are never cached."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from trt_pipeline import host, progress
from trt_pipeline.bundle.compatibility import require_runnable
from trt_pipeline.bundle.manifest import StageRecord
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.errors import HostError
from trt_pipeline.gpu.driver import EngineFailed, require_driver
from trt_pipeline.pipeline.job import Done
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.storage import sha256_file


def require_gpu_stack() -> None:
    """Raise a `HostError` unless this host has a GPU and the packages that drive it."""
    require_driver()


def if_runnable(bundle: Bundle, work: Callable[[], Done[None]], *, required: bool) -> Done[None]:
    """What the host lacks, from a GPU to enough of its memory, is no reason to lose the plan."""
    try:
        require_gpu_stack()
        require_runnable(bundle.engine)
        return work()
    except HostError as error:
        if required:
            raise
        return Done(StageRecord(status="not_run", reason=str(error)), None)


def verify(bundle: Bundle, evidence: Path) -> Done[None]:
    """The files that show a fault are written under `evidence`."""
    from trt_pipeline.gpu.verify import verify_engine

    try:
        record = verify_engine(bundle, evidence)
    except EngineFailed as error:
        return Done(StageRecord(status="failed", reason=str(error)), None, {"verify": None})
    if record.passed:
        summary = f"{host.require_gpu().name}, {record.summary}"
        return Done(StageRecord(status="passed", summary=summary), None, {"verify": record})
    reason = " ".join([record.failure, *(warning[0].upper() + warning[1:] for warning in record.warnings)])
    files = {name: sha256_file(evidence / name) for name in (record.fault.files if record.fault else ())}
    return Done(StageRecord(status="failed", reason=reason), None, {"verify": record}, files)


def bench(bundle: Bundle, options: BenchOptions) -> Done[None]:
    from trt_pipeline.bench.run import bench_engine

    try:
        record = bench_engine(bundle, options, progress.report)
    except EngineFailed as error:
        return Done(StageRecord(status="failed", reason=str(error)), None, {"bench": None})
    fastest = max(record.cases, key=lambda case: case.timings["compute"].throughput.value)
    compute = fastest.timings["compute"]
    summary = (
        f"{record.gpu.name}, {compute.throughput.value:,.0f} samples/s and p50 {compute.p50.value:.3g} ms "
        f"at batch {fastest.batch}, without transfers"
    )
    return Done(StageRecord(status="passed", summary=summary), None, {"bench": record})
