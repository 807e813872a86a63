"""From a recipe to a bundle."""

from __future__ import annotations

import logging
import platform
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from trt_pipeline import host
from trt_pipeline.bundle.manifest import ALL_STAGES, FORMAT_VERSION, STAGES, Manifest, Stage, StageRecord
from trt_pipeline.bundle.publish import publish, staging
from trt_pipeline.bundle.reader import MANIFEST, Bundle, open_bundle
from trt_pipeline.engine.backends import assumed_backend, require_backend
from trt_pipeline.errors import InputError, quoted, suggest
from trt_pipeline.gpu.driver import require_driver
from trt_pipeline.pipeline import build_stage, gpu_stages, graph_stages
from trt_pipeline.pipeline.build_stage import Buildable
from trt_pipeline.pipeline.check_stage import check
from trt_pipeline.pipeline.finalize import finalize
from trt_pipeline.pipeline.job import Done, Job, Observer, StageFailed
from trt_pipeline.pipeline.precision_stage import precision
from trt_pipeline.pipeline.stage_log import StageLog
from trt_pipeline.recipe.load import blaming, load_located
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.driver import check_backend_limits
from trt_pipeline.version import __version__

_log = logging.getLogger(__name__)

_TOOLS = (
    "ml-dtypes",
    "numpy",
    "onnx",
    "onnx-graphsurgeon",
    "onnxruntime",
    "pillow",
    "polygraphy",
    "scipy",
    "tokenizers",
)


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
    it then goes to `<output>.failed`. Nor does a run that stops early replace a built bundle that went further:
    it leaves that as it is if it has the same results, and otherwise raises an `InputError`.
    """
    if until is not None and until not in ALL_STAGES:
        raise InputError(f'unknown stage "{until}". {suggest(until, ALL_STAGES)}')
    if isinstance(recipe, Recipe) and list(overrides):
        raise InputError("overrides apply to a recipe file. Pass them to load_recipe instead.")
    recipe, document = (recipe, None) if isinstance(recipe, Recipe) else load_located(Path(recipe), overrides)
    planned = ALL_STAGES if recipe.evaluate else STAGES
    last = ALL_STAGES.index("evaluate" if until == "check" else until or ALL_STAGES[-1])  # labels are part of checking
    stages = [stage for stage in planned if ALL_STAGES.index(stage) <= last]
    destination = Path(output).expanduser() if output else Path("out") / recipe.bundle_name

    with blaming(document):
        if require_gpu:
            require_driver()
        backend = _prepare_build(recipe) if "build" in stages else assumed_backend(recipe.build.backend)
        with staging(destination) as folder:
            blank, further = _blank_manifest(recipe, planned, stages[-1]), _built_further(destination, stages[-1])
            if further and further.manifest.recipe != blank.recipe:
                raise _would_lose_results(further, stages[-1], "another recipe")
            log = StageLog(blank, folder, stages, observer or Observer())
            job = Job(recipe, folder, backend, log.manifest.tools, force)
            with log.running(), ExitStack() as background:
                build_and_try(job, log, _make_graph(job, log, background), require_gpu)
            if further and not log.manifest.failed_stage:
                made, kept = log.manifest, further.manifest
                if not (made.files.items() <= kept.files.items() and made.inputs.items() <= kept.inputs.items()):
                    raise _would_lose_results(further, stages[-1], "another model, other data or other tools")
                _log.info("%s already has these results, and later ones, so it was left as it is.", destination)
                return further
            return deliver(Bundle(folder, log.manifest), destination, keep_old=further is not None)


def _built_further(folder: Path, last: Stage) -> Bundle | None:
    """The bundle in `folder`, if it has a plan and the results of a stage after `last`."""
    try:
        bundle = open_bundle(folder, check_files=False)
    except InputError:  # there is none, or it is damaged
        return None
    return bundle if bundle.manifest.engine and _stages_after(bundle, last) else None


def _stages_after(bundle: Bundle, last: Stage) -> list[Stage]:
    records = bundle.manifest.stages
    later = ALL_STAGES[ALL_STAGES.index(last) + 1 :]
    return [stage for stage in later if stage in records and records[stage].status != "not_run"]


def _would_lose_results(bundle: Bundle, last: Stage, cause: str) -> InputError:
    return InputError(
        f"{bundle.path} was built from {cause}, and a run that stops after {last} would take away its results of "
        f"{quoted(_stages_after(bundle, last))}. Choose another -o, run every stage, or delete the bundle."
    )


def _prepare_build(recipe: Recipe) -> Backend:
    """Find out what the backend will refuse, and what the host lacks, before any work is done."""
    backend = require_backend(recipe.build)
    check_backend_limits(recipe.surgery, backend)
    choices = [dict(step.options).get(option) for step in recipe.surgery for option in ("method", "target")]
    if "plugin" in choices:
        build_stage.plugin_library(backend)
    return backend


def _make_graph(job: Job, log: StageLog, background: ExitStack) -> Buildable:
    exported = log.perform("export", lambda: graph_stages.export(job))
    # Classic TensorRT needs a GPU, so a run for it may stop after `check` and leave the build to another host.
    will_build = ("check" if job.recipe.build.backend == "tensorrt" else "build") in log.stages
    edited = log.perform("surgery", lambda: graph_stages.surgery(job, exported, will_build=will_build))
    final = log.perform("precision", lambda: precision(job, edited))
    graph = Buildable(final.files, edited.record.signature, edited.record.needs_plugin_library)
    # A graph that came from the cache has its plan there too.
    if final.made and "build" in log.stages and build_stage.can_start_early(job, graph):
        graph = background.enter_context(
            build_stage.started_early(job, graph, log.manifest, edited.reference, final.made)
        )
    checked = log.perform("check", lambda: check(job, edited, final))
    if checked.result.promotion_may_help:
        background.close()
        final = log.perform("precision", lambda: precision(job, edited, every_case=True))
        graph = replace(graph, files=final.files, started=None)
        checked = log.perform("check", lambda: check(job, edited, final, last_try=True))
    if job.recipe.evaluate:
        from trt_pipeline.pipeline.evaluate_stage import evaluate

        bundle = Bundle(job.folder, log.manifest)
        log.perform("evaluate", lambda: evaluate(job, edited, bundle, checked.final))
    return graph


def build_and_try(job: Job, log: StageLog, graph: Buildable, require_gpu: bool) -> None:
    def on_gpu(stage: Stage, work: Callable[[Bundle], Done[None]]) -> None:
        bundle = Bundle(job.folder, log.manifest)
        log.perform(stage, lambda: gpu_stages.if_runnable(bundle, lambda: work(bundle), required=require_gpu))

    log.perform("build", lambda: build_stage.build(job, graph, log.manifest))
    on_gpu("verify", lambda bundle: gpu_stages.verify(bundle, job.folder))
    on_gpu("bench", lambda bundle: gpu_stages.bench(bundle, job.recipe.bench))


def deliver(staged: Bundle, destination: Path, *, keep_old: bool = False) -> Bundle:
    """A bundle that failed goes beside one that passed, and with `keep_old` beside any."""
    manifest = staged.manifest
    finalize(staged)
    failed = manifest.failed_stage
    if failed and (keep_old or _holds_good_bundle(destination)):
        destination = destination.with_name(f"{destination.name}.failed")
        with staging(destination) as folder:
            staged.path.replace(folder)
            publish(folder, destination)
    else:
        publish(staged.path, destination)
    if failed:
        raise StageFailed(f"{manifest.stages[failed].reason}\nThe evidence is in {destination}.", destination)
    return Bundle(destination, manifest)


def _holds_good_bundle(folder: Path) -> bool:
    try:
        return open_bundle(folder, check_files=False).manifest.failed_stage is None
    except InputError:
        return (folder / MANIFEST).exists()  # of a later format, perhaps


def tool_versions() -> dict[str, str]:
    versions = {name: version for name in _TOOLS if (version := host.package_version(name, f"{name}-gpu"))}
    return {"trt-pipeline": __version__, "python": platform.python_version(), **versions}


def _blank_manifest(recipe: Recipe, stages: Iterable[Stage], last: Stage) -> Manifest:
    return Manifest(
        format_version=FORMAT_VERSION,
        name=recipe.bundle_name,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        stages=dict.fromkeys(stages, StageRecord(status="not_run", reason=f"the run stopped after {last}")),
        recipe=recipe.model_dump(mode="json", by_alias=True),
        tools=tool_versions(),
    )
