"""From a recipe to a bundle."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterable
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from trt_pipeline import host
from trt_pipeline.bundle.manifest import FORMAT_VERSION, STAGES, Manifest, Stage, StageRecord
from trt_pipeline.bundle.publish import publish, staging
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.engine.backends import assumed_backend, require_backend
from trt_pipeline.errors import HostError, InputError, suggest
from trt_pipeline.pipeline import build_stage, check_stage, gpu_stages, graph_stages
from trt_pipeline.pipeline.job import Job, Observer, StageFailed
from trt_pipeline.pipeline.seal import seal
from trt_pipeline.recipe.load import blaming, load_located
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.driver import check_backend_limits
from trt_pipeline.version import __version__

_TOOLS = ("numpy", "onnx", "onnx-graphsurgeon", "onnxruntime", "pillow", "polygraphy", "scipy")


def run(
    recipe: str | Path | Recipe,
    output: str | Path | None = None,
    *,
    until: Stage | None = None,
    overrides: Iterable[str] = (),
    require_gpu: bool = False,
    force: bool = False,
    observer: Observer | None = None,
) -> Bundle:
    """Run a recipe's stages, up to and including `until`, into the bundle `output` (by default `out/<name>`).

    `overrides` are `KEY=VALUE` changes to a recipe file, and `force` ignores cached results. Without a GPU,
    `verify` and `bench` are `not_run`, unless `require_gpu` makes that a `HostError`.

    A failed check raises `StageFailed`. Its evidence is written too, but never over a bundle that passed:
    it then goes to `<output>.failed`.
    """
    if until is not None and until not in STAGES:
        raise InputError(f'unknown stage "{until}". {suggest(until, STAGES)}')
    if isinstance(recipe, Recipe) and list(overrides):
        raise InputError("overrides apply to a recipe file. Pass them to load_recipe instead.")
    recipe, document = (recipe, None) if isinstance(recipe, Recipe) else load_located(Path(recipe), overrides)
    stages = STAGES[: STAGES.index(until or STAGES[-1]) + 1]
    destination = Path(output).expanduser() if output else Path("out") / recipe.bundle_name

    with blaming(document):
        if require_gpu:
            gpu_stages.require_gpu_stack()
        backend = _prepare_build(recipe) if "build" in stages else assumed_backend(recipe.build.backend)
        with staging(destination) as folder:
            job = Job(recipe, folder, _blank_manifest(recipe, stages[-1]), backend, observer or Observer(), force)
            run_stages(job, stages, require_gpu)
            return deliver(job, destination)


def _prepare_build(recipe: Recipe) -> Backend:
    """Find out what the backend will refuse, and what the host lacks, before any work is done."""
    backend = require_backend(recipe.build)
    check_backend_limits(recipe.surgery, backend)
    choices = [dict(step.options).get(option) for step in recipe.surgery for option in ("method", "target")]
    if "plugin" in choices:
        build_stage.plugin_library(backend)
    return backend


def run_stages(job: Job, stages: tuple[Stage, ...], require_gpu: bool) -> None:
    work: dict[Stage, Callable[[Job], StageRecord]] = {
        "export": graph_stages.export,
        "surgery": partial(graph_stages.surgery, will_build="build" in stages),
        "precision": graph_stages.precision,
        "check": check_stage.check,
        "build": build_stage.build,
        "verify": partial(_on_gpu, gpu_stages.verify, require_gpu),
        "bench": partial(_on_gpu, gpu_stages.bench, require_gpu),
    }
    for stage in stages:
        if failed := job.manifest.failed_stage:
            job.perform(stage, partial(_skip, reason=f"the {failed} stage failed"))
        else:
            job.perform(stage, work[stage])


def _on_gpu(work: Callable[[Job], StageRecord], required: bool, job: Job) -> StageRecord:
    """What the host lacks, from a GPU to enough of its memory, is no reason to lose the plan."""
    try:
        if reason := gpu_stages.why_not_runnable(job):
            raise HostError(reason)
        return work(job)
    except HostError as error:
        if required:
            raise
        return _skip(job, str(error))


def _skip(job: Job, reason: str) -> StageRecord:
    return StageRecord(status="not_run", reason=reason)


def deliver(job: Job, destination: Path) -> Bundle:
    manifest = job.manifest
    seal(Bundle(job.folder, manifest))
    failed = manifest.failed_stage
    if failed and _holds_good_bundle(destination):
        destination = destination.with_name(f"{destination.name}.failed")
        with staging(destination) as folder:
            job.folder.replace(folder)
            publish(folder, destination)
    else:
        publish(job.folder, destination)
    if failed:
        raise StageFailed(f"{manifest.stages[failed].reason}\nThe evidence is in {destination}.", destination)
    return Bundle(destination, manifest)


def _holds_good_bundle(folder: Path) -> bool:
    try:
        return open_bundle(folder, check_files=False).manifest.failed_stage is None
    except InputError:
        return (folder / "manifest.json").exists()  # of a later format, perhaps


def _blank_manifest(recipe: Recipe, last: Stage) -> Manifest:
    versions = {name: version for name in _TOOLS if (version := host.package_version(name, f"{name}-gpu"))}
    return Manifest(
        format_version=FORMAT_VERSION,
        name=recipe.bundle_name,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        stages=dict.fromkeys(STAGES, StageRecord(status="not_run", reason=f"the run stopped after {last}")),
        recipe=recipe.model_dump(mode="json", by_alias=True),
        tools={"trt-pipeline": __version__, "python": platform.python_version(), **versions},
    )
