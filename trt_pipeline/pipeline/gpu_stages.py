"""The stages that run the engine: `verify` and `bench`. They measure this host, so they are never cached."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from trt_pipeline import host, progress
from trt_pipeline.bundle.compatibility import require_runnable
from trt_pipeline.bundle.manifest import Manifest, StageRecord
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.errors import HostError
from trt_pipeline.gpu.driver import EngineFailed, require_driver
from trt_pipeline.pipeline.job import Done
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.records.check import CheckRecord
from trt_pipeline.records.metrics import metric_label
from trt_pipeline.storage import sha256_file


def if_runnable(bundle: Bundle, work: Callable[[], Done[None]], *, required: bool) -> Done[None]:
    """What the host lacks, from a GPU to enough of its memory, is no reason to lose the plan."""
    try:
        require_driver()
        require_runnable(bundle.engine)
        return work()
    except HostError as error:
        if required:
            raise
        return Done(StageRecord(status="not_run", reason=str(error)), None)


def verify(bundle: Bundle, evidence: Path) -> Done[None]:
    """The files that show a fault are written under `evidence`."""
    from trt_pipeline.gpu.verify import verify_engine

    evaluation = bundle.manifest.evaluation
    unscored = {
        "evaluation": evaluation and evaluation.model_copy(update={"engine": None, "engine_drop_interval": None})
    }
    try:
        record = verify_engine(bundle, evidence)
        if record.passed:
            return _scored(bundle, record, unscored)
    except EngineFailed as error:
        return Done(StageRecord(status="failed", reason=str(error)), None, {"verify": None, **unscored})
    reason = " ".join([record.failure, *(warning[0].upper() + warning[1:] for warning in record.warnings)])
    files = {name: sha256_file(evidence / name) for name in (record.fault.files if record.fault else ())}
    return Done(StageRecord(status="failed", reason=reason), None, {"verify": record, **unscored}, files)


def fault_files(manifest: Manifest) -> list[str]:
    """The evidence that a failed `verify` left."""
    return list(manifest.verify.fault.files) if manifest.verify and manifest.verify.fault else []


def _scored(bundle: Bundle, record: CheckRecord, unscored: Mapping[str, object]) -> Done[None]:
    """An engine that agrees on the golden files must also keep the accuracy on labels, where those are at hand."""
    from trt_pipeline.pipeline.evaluate_stage import evaluate_engine

    stage = StageRecord(status="passed", summary=f"{host.require_gpu().name}, {record.summary}")
    if bundle.manifest.evaluation is None:
        return Done(stage, None, {"verify": record})
    if isinstance(evaluation := evaluate_engine(bundle), str):
        warnings = [*record.warnings, f"the engine was not scored on labels: {evaluation}."]
        return Done(stage, None, {"verify": record.model_copy(update={"warnings": warnings}), **unscored})
    metrics = evaluation.engine or {}
    summary = f"{stage.summary}, {metric_label(evaluation.metric)} {metrics[evaluation.metric]:.4f}"
    problem = evaluation.excessive_drop("the engine", metrics, evaluation.engine_drop_interval)
    stage = StageRecord(status="failed", reason=problem) if problem else StageRecord(status="passed", summary=summary)
    return Done(stage, None, {"verify": record, "evaluation": evaluation})


def bench(bundle: Bundle, options: BenchOptions) -> Done[None]:
    from trt_pipeline.bench.run import bench_engine

    record = bench_engine(bundle, options, progress.report)
    fastest = max(record.cases, key=lambda case: case.timings["compute"].throughput.value)
    compute = fastest.timings["compute"]
    summary = (
        f"{record.gpu.name}, {compute.throughput.value:,.0f} samples/s and p50 {compute.p50.value:.3g} ms "
        f"at batch {fastest.batch}, without transfers"
    )
    return Done(StageRecord(status="passed", summary=summary), None, {"bench": record})
