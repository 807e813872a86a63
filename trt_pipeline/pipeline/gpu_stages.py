"""The stages that run the engine: `verify` and `bench`. They measure this host, so they are never cached."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from trt_pipeline import host
from trt_pipeline.bundle.compatibility import require_runnable
from trt_pipeline.bundle.manifest import StageRecord
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.errors import HostError
from trt_pipeline.gpu.driver import EngineFailed, require_driver
from trt_pipeline.pipeline.job import Job, Observer
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.records.bench import BenchRecord
from trt_pipeline.records.check import CheckRecord
from trt_pipeline.storage import sha256_file


@dataclass(frozen=True)
class Outcome:
    """What one of the two stages adds to a manifest."""

    stage: StageRecord
    section: CheckRecord | BenchRecord | None
    #: The hashes of the files that it wrote.
    files: dict[str, str] = field(default_factory=dict)


def require_gpu_stack() -> None:
    """Raise a `HostError` unless this host has a GPU and the packages that drive it."""
    require_driver()


def why_not_runnable(job: Job) -> str | None:
    assert job.manifest.engine
    try:
        require_gpu_stack()
        require_runnable(job.manifest.engine)
    except HostError as error:
        return str(error)
    return None


def verify(job: Job) -> StageRecord:
    job.models.clear()
    outcome = verify_outcome(Bundle(job.folder, job.manifest), job.folder)
    job.update(verify=outcome.section, files=job.manifest.files | outcome.files)
    return outcome.stage


def bench(job: Job) -> StageRecord:
    outcome = bench_outcome(Bundle(job.folder, job.manifest), job.recipe.bench, job.observer)
    job.update(bench=outcome.section)
    return outcome.stage


def verify_outcome(bundle: Bundle, evidence: Path) -> Outcome:
    """The files that show a fault are written under `evidence`."""
    from trt_pipeline.gpu.verify import verify_engine

    try:
        record = verify_engine(bundle, evidence)
    except EngineFailed as error:
        return Outcome(StageRecord(status="failed", reason=str(error)), None)
    if record.passed:
        return Outcome(StageRecord(status="passed", summary=f"{host.require_gpu().name}, {record.summary}"), record)
    reason = " ".join([record.failure, *(warning[0].upper() + warning[1:] for warning in record.warnings)])
    files = {name: sha256_file(evidence / name) for name in (record.fault.files if record.fault else ())}
    return Outcome(StageRecord(status="failed", reason=reason), record, files)


def bench_outcome(bundle: Bundle, options: BenchOptions, observer: Observer) -> Outcome:
    from trt_pipeline.bench.run import bench_engine

    try:
        record = bench_engine(bundle, options, observer.stage_progressed)
    except EngineFailed as error:
        return Outcome(StageRecord(status="failed", reason=str(error)), None)
    fastest = max(record.cases, key=lambda case: case.timings["compute"].throughput.value)
    compute = fastest.timings["compute"]
    summary = (
        f"{record.gpu.name}, {compute.throughput.value:,.0f} samples/s and p50 {compute.p50.value:.3g} ms "
        f"at batch {fastest.batch}, without transfers"
    )
    return Outcome(StageRecord(status="passed", summary=summary), record)
