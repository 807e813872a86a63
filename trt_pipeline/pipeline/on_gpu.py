"""`verify` and `bench` on a bundle that exists, perhaps made on another host."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from trt_pipeline.bundle.compatibility import require_runnable
from trt_pipeline.bundle.manifest import Manifest, StageRecord
from trt_pipeline.bundle.publish import exclusive
from trt_pipeline.bundle.reader import MANIFEST, Bundle, open_bundle
from trt_pipeline.bundle.usage import known_keys, refuse_package
from trt_pipeline.errors import HostError, InputError
from trt_pipeline.gpu.driver import require_driver
from trt_pipeline.pipeline import gpu_stages
from trt_pipeline.pipeline.finalize import finalize
from trt_pipeline.pipeline.gpu_stages import fault_files
from trt_pipeline.pipeline.job import Done, Observer, StageFailed
from trt_pipeline.pipeline.stage_log import StageLog
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.recipe.document import Document
from trt_pipeline.storage import replacing

GpuStage = Literal["verify", "bench"]


class NotRun(HostError):
    """This host cannot run the bundle's engine, so the stage did not start and the bundle is as it was."""


def verify(bundle: str | Path | Bundle, *, observer: Observer | None = None) -> Bundle:
    """Run the engine on the bundle's golden inputs, and record in the bundle how it compares with the oracle.

    A difference raises `StageFailed`, and is recorded too. A damaged bundle is an `InputError`, and a host that
    cannot run the plan a `HostError`; neither changes the bundle.
    """
    return _perform("verify", _open(bundle), gpu_stages.verify, observer or Observer())


def benchmark(
    bundle: str | Path | Bundle,
    *,
    batch_sizes: Sequence[int] | None = None,
    latency_budget_ms: float | None = None,
    cuda_graph: bool | None = None,
    streams: int | None = None,
    trtexec: bool | None = None,
    observer: Observer | None = None,
) -> Bundle:
    """Time the engine, and record the figures in the bundle. Errors are as for `verify`.

    The options are those of the recipe's `bench` section, which supplies any that are not given.
    """
    from trt_pipeline.bench.cases import plan_workloads

    opened, watcher = _open(bundle), observer or Observer()
    given = {
        "batch_sizes": batch_sizes,
        "latency_budget_ms": latency_budget_ms,
        "cuda_graph": cuda_graph,
        "streams": streams,
        "trtexec": trtexec,
    }
    options = _bench_options(opened, {key: value for key, value in given.items() if value is not None})
    # A wrong argument comes before what the host lacks.
    plan_workloads(opened.engine.profiles, opened.batch_axes, options)
    return _perform("bench", opened, lambda bundle, _: gpu_stages.bench(bundle, options), watcher)


def _open(bundle: str | Path | Bundle) -> Bundle:
    """A bundle that is whole, and has an engine and real inputs for each of its profiles."""
    opened = open_bundle(bundle.path if isinstance(bundle, Bundle) else bundle)
    refuse_package(opened, "try the engine with")
    manifest = opened.manifest
    untried = set(range(len(opened.engine.profiles))) - {case.profile for case in manifest.golden}
    if untried or manifest.check is None:
        raise InputError(
            f"{opened.path / MANIFEST} has no checked golden case for profile {min(untried, default=0)}. "
            "Run the bundle's recipe again."
        )
    return opened


def _bench_options(bundle: Bundle, given: dict[str, object]) -> BenchOptions:
    known = known_keys(bundle, "bench", BenchOptions)
    if "batch_sizes" in given:
        known.pop("shapes", None)
    return Document("bench", known | given).validate(BenchOptions, bundle.path)


def _perform(stage: GpuStage, bundle: Bundle, work: Callable[[Bundle, Path], Done[None]], observer: Observer) -> Bundle:
    try:
        require_driver()
        require_runnable(bundle.engine)
    except HostError as error:
        observer.stage_finished(stage, StageRecord(status="not_run", reason=str(error)))
        raise NotRun(str(error)) from error
    if not os.access(bundle.path, os.W_OK):
        raise HostError(f"{bundle.path} is read-only, and {stage} records its result there. Work on a copy.")

    with exclusive(bundle.path), tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch:
        if open_bundle(bundle.path, check_files=False) != bundle:  # written while we waited for the lock
            bundle = _open(bundle)
            require_runnable(bundle.engine)
        log = StageLog(bundle.manifest, Path(scratch), [stage], observer)
        with log.running():
            log.perform(stage, lambda: work(bundle, Path(scratch)))
        manifest = log.manifest
        if stage == "verify":
            manifest = _swap_evidence(bundle, _refresh_bench_reason(manifest), Path(scratch))
        bundle = Bundle(bundle.path, manifest)
        finalize(bundle)
    if (record := manifest.stages[stage]).status == "failed":
        raise StageFailed(f"{record.reason}\nThe evidence is in {bundle.path}.", bundle.path)
    return bundle


def _refresh_bench_reason(manifest: Manifest) -> Manifest:
    """Why `bench` did not run earlier, such as that there was no GPU, no longer holds."""
    if manifest.stages["bench"].status != "not_run":
        return manifest
    return manifest.with_stage("bench", StageRecord(status="not_run", reason="only verify was asked for"))


def _swap_evidence(bundle: Bundle, manifest: Manifest, source: Path) -> Manifest:
    """Replace an earlier failure's files. At no moment does the manifest on disk name a file that is changing."""
    earlier = bundle.manifest.verify
    stale, files = fault_files(bundle.manifest), {name: manifest.files[name] for name in fault_files(manifest)}
    kept = {name: digest for name, digest in bundle.manifest.files.items() if name not in stale}
    if earlier and stale:
        disowned = {"files": kept, "verify": earlier.model_copy(update={"fault": None})}
        finalize(Bundle(bundle.path, bundle.manifest.model_copy(update=disowned)))
        for path in map(bundle.file, stale):
            path.unlink(missing_ok=True)
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
    for name in files:
        _keep_aside(bundle.file(name))
        with replacing(bundle.file(name)) as partial:
            shutil.copyfile(source / name, partial)
    return manifest.model_copy(update={"files": kept | files})


def _keep_aside(path: Path) -> None:
    """Our own earlier files have gone by now, so one that is in the way is the user's."""
    aside = path
    while os.path.lexists(aside):
        aside = aside.with_name(f"{aside.name}.kept")
    if aside != path:
        path.rename(aside)
