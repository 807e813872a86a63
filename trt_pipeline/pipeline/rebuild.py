"""From a bundle to one for this host: the same checked graph and golden files, and a new plan."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from trt_pipeline.bundle.manifest import STAGES, Manifest, Stage, StageRecord
from trt_pipeline.bundle.publish import staging
from trt_pipeline.bundle.reader import MANIFEST, Bundle, open_bundle
from trt_pipeline.bundle.usage import FINAL_GRAPH, known_keys, require_checked, stored_ranges
from trt_pipeline.engine.backends import preferred_backend, require_backend
from trt_pipeline.engine.build import LOG, PLAN
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.errors import InputError, suggest
from trt_pipeline.gpu.driver import require_driver
from trt_pipeline.graph.io import load_model
from trt_pipeline.ops import needs_plugin_library
from trt_pipeline.pipeline.build_stage import Buildable
from trt_pipeline.pipeline.gpu_stages import fault_files
from trt_pipeline.pipeline.job import Job, Observer
from trt_pipeline.pipeline.run import build_and_try, deliver
from trt_pipeline.pipeline.stage_log import StageLog
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.recipe.document import Document
from trt_pipeline.recipe.load import blaming
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.recipe.overrides import apply_override
from trt_pipeline.records.surgery import by_reason
from trt_pipeline.records.tuning import Tuning
from trt_pipeline.storage import copy_file, sha256_file
from trt_pipeline.surgery.support import find_unsupported

_REPEATED = STAGES[STAGES.index("build") :]


def rebuild(
    bundle: str | Path,
    output: str | Path | None = None,
    *,
    until: Stage | None = None,
    overrides: Iterable[str] = (),
    require_gpu: bool = False,
    force: bool = False,
    observer: Observer | None = None,
) -> Bundle:
    """Build a bundle's graph for this host, then verify and bench it, into `output` or by default in its place.

    `overrides` are `KEY=VALUE` changes to the recipe's `build` and `bench` sections. The rest is as for `run`.
    """
    if until is not None and until not in _REPEATED:
        raise InputError(f'rebuild cannot stop after "{until}". {suggest(until, _REPEATED)}')
    stages = _REPEATED[: _REPEATED.index(until or "bench") + 1]
    path = open_bundle(bundle, check_files=False).path
    destination = Path(output).expanduser() if output else path
    old, new = path.resolve(), destination.resolve()
    if old in new.parents or new in old.parents:
        raise InputError(f"one of {path} and {destination} is inside the other. Choose another -o, or leave it out.")
    if require_gpu:
        require_driver()
    with staging(destination) as folder:
        # Read again, now that no other run can replace it. The old plan may be damaged, so it is not checked.
        source = open_bundle(path, check_files=False)
        require_checked(source, "build")
        if (stage := source.manifest.failed_stage) and stage not in _REPEATED:
            raise InputError(f"{source.path} failed its {stage} stage, so its graph is not fit to build.")
        recipe, document = _recipe_for_this_host(source, list(overrides))
        with blaming(document):
            local = recipe.model_copy(update={"build": _with_bundled_plugins(source, recipe, document)})
            backend = require_backend(local.build)
            manifest = _carry_evidence(source, folder, recipe)
            for skipped in _REPEATED:
                stopped = StageRecord(status="not_run", reason=f"the run stopped after {stages[-1]}")
                manifest = manifest.with_stage(skipped, stopped)
            job = Job(local, folder, backend, manifest.tools, force)
            graph, log = _describe_graph(job, source), StageLog(manifest, folder, stages, observer or Observer())
            with log.running():
                build_and_try(job, log, graph, require_gpu)
            return deliver(Bundle(folder, log.manifest), destination)


def _recipe_for_this_host(source: Bundle, overrides: list[str]) -> tuple[Recipe, Document]:
    """The bundle's recipe without what only made sense where it was built, and then with `overrides`."""
    for assignment in overrides:
        if not assignment.strip().startswith(("build.", "bench.")):
            raise InputError(
                f"--set {assignment}: rebuild keeps the checked graph and its profiles, so only keys that start with "
                '"build." or "bench." can change. Run the recipe again to change others.'
            )

    def resolve(**defaults: Any) -> tuple[Recipe, Document]:
        stored = {
            "build": known_keys(source, "build", BuildOptions),
            "bench": known_keys(source, "bench", BenchOptions),
        }
        document = Document(str(source.path / MANIFEST), stored_ranges(source) | stored)
        document.data["build"] = document.validate(Recipe, Path()).build.model_dump(mode="json") | defaults
        for assignment in overrides:
            apply_override(document, assignment)
        return document.validate(Recipe, Path()), document

    old, engine = resolve()[0].build, source.manifest.engine
    # A classic plan must not turn into an RTX one unasked, as it would with `auto` on a host without a GPU.
    was_classic = engine.backend == "tensorrt" if engine else old.backend == "tensorrt"
    defaults: dict[str, Any] = {
        "backend": "tensorrt" if was_classic else "auto",
        "timing_cache": bool(old.timing_cache),
    }
    backend = preferred_backend(resolve(**defaults)[0].build.backend)
    if backend and backend.name == "tensorrt":
        defaults["gpus"] = []
    elif was_classic:
        defaults |= {"gpus": [], "hardware_compatibility": "none"}
    return resolve(**defaults)


def _with_bundled_plugins(source: Bundle, recipe: Recipe, document: Document) -> BuildOptions:
    """The recipe's own libraries are where the first host had them, so the bundle's copies stand in."""
    if ("build", "plugins") in document.places:
        return recipe.build
    libraries = []
    for library in recipe.build.plugins:
        name = f"plugins/{library.name}"
        libraries.append(_checked(source, name, source.file(name)) if name in source.manifest.files else library)
    return recipe.build.model_copy(update={"plugins": libraries})


def _carry_evidence(source: Bundle, folder: Path, recipe: Recipe) -> Manifest:
    """Copy what the stages before `build` made, and return the manifest of that much."""
    old = source.manifest
    stale = {PLAN, LOG, *fault_files(old)}
    files = {name: sha for name, sha in old.files.items() if name not in stale and not name.startswith("plugins/")}
    for name in files:
        if (original := source.file(name)).is_file():
            copy_file(original, folder / name)
        _checked(source, name, folder / name)
    stored: dict[str, Any] = old.recipe
    changed = recipe.model_dump(mode="json", by_alias=True, include={"build", "bench"})
    return old.model_copy(
        update={
            "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "stages": {stage: record for stage, record in old.stages.items() if stage not in _REPEATED},
            "recipe": stored | {name: stored.get(name, {}) | section for name, section in changed.items()},
            "inputs": {name: digest for name, digest in old.inputs.items() if not name.startswith("plugins/")},
            "files": files,
            "evaluation": old.evaluation
            and old.evaluation.model_copy(update={"engine": None, "engine_drop_interval": None}),
            "tuning": old.tuning and _untimed(old.tuning),
            **dict.fromkeys(("engine", "verify", "bench")),
        }
    )


def _untimed(tuning: Tuning) -> Tuning:
    """The new plan is not the one that was timed. The candidates stay, for `tune` to time on this host."""
    candidates = [candidate.model_copy(update={"timing": None}) for candidate in tuning.candidates]
    return tuning.model_copy(update={"candidates": candidates, "winner": None, "gpu": None})


def _checked(source: Bundle, name: str, copy: Path) -> Path:
    if not copy.is_file() or sha256_file(copy) != source.manifest.files[name]:
        state = "damaged: its SHA-256 is not the one in the manifest" if copy.is_file() else "missing"
        raise InputError(f"{source.file(name)} is {state}. Copy the bundle again, or run its recipe.")
    return copy


def _describe_graph(job: Job, source: Bundle) -> Buildable:
    """The graph was edited with another backend in mind, so this one may refuse it."""
    assert job.backend
    model = load_model(job.folder / FINAL_GRAPH)
    if not job.recipe.build.plugins and (refusals := find_unsupported(model, job.backend)):
        raise InputError(
            f"{job.backend} cannot build the graph in {source.path}: {by_reason(refusals)[0]}\n"
            "Rebuild it with the backend that it was made for, or run its recipe on this host."
        )
    files = {name: digest for name, digest in source.manifest.files.items() if name.startswith(FINAL_GRAPH)}
    return Buildable(files, source.signature, needs_plugin_library(model))
