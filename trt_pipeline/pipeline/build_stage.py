"""The `build` stage."""

from __future__ import annotations

import gc
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from trt_pipeline import host, progress
from trt_pipeline.bench.cases import plan_workloads
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.cache import CachedStage
from trt_pipeline.check.memo import feeds_digest
from trt_pipeline.check.reference import Reference
from trt_pipeline.check.run import adapt
from trt_pipeline.child import meanwhile
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.parsed import ObservedShapes, observe
from trt_pipeline.engine.transcript import BuildFailed
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import default_threads
from trt_pipeline.pipeline.culprit import with_culprit
from trt_pipeline.pipeline.job import Done, Job, graph_path, passed
from trt_pipeline.pipeline.saving import with_saving
from trt_pipeline.quantize.channel_scales import move_channel_scales
from trt_pipeline.recipe.profiles import resolve_profiles
from trt_pipeline.records.engine import Backend, EngineRecord
from trt_pipeline.records.signature import Signature
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Profile, Tensors
from trt_pipeline.storage import copy_file, sha256_file
from trt_pipeline.text import counted, format_bytes

#: Beside the smallest, the golden batches with up to this many input elements are run to learn the graph's shapes.
_CHEAP_ELEMENTS = 1 << 20
#: The builder takes several times the size of a graph. Up to this size, it works beside `check`.
_SMALL_GRAPH_BYTES = 256 << 20
T = TypeVar("T")


@dataclass(frozen=True)
class Buildable:
    """A checked graph, with nothing of it left in memory, which the builder needs more."""

    #: The hashes of its files.
    files: Mapping[str, str]
    signature: Signature
    needs_plugin_library: bool
    #: Waits for the plan, if its build was started during `check`, and puts it into the bundle.
    started: Callable[[], CachedStage[EngineRecord]] | None = None


class _Observations(Record):
    batches: list[ObservedShapes]


def build(job: Job, graph: Buildable, manifest: Manifest) -> Done[None]:
    recipe, backend = job.recipe, job.backend
    assert backend
    # A wrong bench section is a mistake on a host with no GPU too.
    plan_workloads(_profiles(job, graph), graph.signature.batch_axes, recipe.bench)
    if graph.started:
        result = graph.started()
    else:
        golden = [read_case(Bundle(job.folder, manifest), case)[0] for case in manifest.golden]
        batches = _cheapest(golden, lambda feeds: sum(values.size for values in feeds.values()))
        result = _build_plan(job, graph, manifest, batches, job.folder)
    engine = with_saving(job, manifest, result.record, _libraries(job, graph))
    plugins = {library.path: library.sha256 for library in engine.plugins}
    return Done(passed(result, _summary(backend, engine)), None, {"engine": engine}, result.files, plugins)


@contextmanager
def started_early(
    job: Job, graph: Buildable, manifest: Manifest, reference: Reference, final: Model
) -> Iterator[Buildable]:
    """`graph`, with its plan under way. The plan reaches the bundle only through `build`, so only after `check`."""
    cases = _cheapest(reference.golden_cases, lambda case: case.elements)
    batches = [adapt(case.feeds(reference.samples), final) for case in cases]
    with (
        tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch,
        meanwhile(lambda: _build_plan(job, graph, manifest, batches, Path(scratch))) as wait,
    ):

        def collect() -> CachedStage[EngineRecord]:
            progress.report("waiting for the builder")
            result = wait()
            for name in result.files:
                copy_file(Path(scratch, name), job.folder / name)
            return result

        yield replace(graph, started=collect)


def can_start_early(job: Job, graph: Buildable) -> bool:
    """Classic TensorRT times kernels, which other work would disturb. A large graph's build needs all the memory."""
    return bool(job.backend and job.backend.name == "rtx") and _is_small(job, graph) and default_threads() > 1


def _is_small(job: Job, graph: Buildable) -> bool:
    return sum((job.folder / name).stat().st_size for name in graph.files) <= _SMALL_GRAPH_BYTES


def _build_plan(
    job: Job, graph: Buildable, manifest: Manifest, batches: Sequence[Tensors], folder: Path
) -> CachedStage[EngineRecord]:
    """Puts the plan into `folder`. TensorRT must give each tensor the shape that it has on `batches`."""
    options, backend, stored = job.recipe.build, job.backend, graph_path(job.folder, "precision")
    assert backend
    cached, profiles, libraries = replace(job, folder=folder).cached, _profiles(job, graph), _libraries(job, graph)
    attempt = partial(build_engine, backend=backend, profiles=profiles, options=options, libraries=libraries)

    def read_shapes(_: Path) -> _Observations:
        progress.report("reading the graph's shapes")
        return _Observations(batches=observe(stored, batches))

    # Cached apart from the plan, so that other samples cost no build unless they give other shapes.
    samples = [feeds_digest(feeds).hex() for feeds in batches]
    observed = cached("build", {"graph": graph.files, "samples": samples}, _Observations, read_shapes).record.batches

    def produce(folder: Path) -> EngineRecord:
        is_quantised = bool(manifest.precision and manifest.precision.quantization)
        with in_the_form_for(backend, stored, is_quantised=is_quantised) as path:
            if not _is_small(job, graph):
                gc.collect()  # a graph is full of cycles, and the builder needs its memory
            try:
                return attempt(path, folder, observed=observed, count=True, on_progress=progress.report)
            except BuildFailed as error:
                raise with_culprit(error, path, attempt) from error

    key = {
        "graph": graph.files,
        "profiles": profiles,
        "options": options,
        "backend": backend,
        "gpu": host.find_gpu(),
        "plugins": {path.name: sha256_file(path) for path in (*libraries, *options.plugins)},
        "observed": observed,
    }
    return cached("build", key, EngineRecord, produce)


def _profiles(job: Job, graph: Buildable) -> Sequence[Profile]:
    return resolve_profiles(graph.signature.inputs, job.recipe.batch, job.recipe.profiles)


def _libraries(job: Job, graph: Buildable) -> list[Path]:
    return [plugin_library(job.backend)] if job.backend and graph.needs_plugin_library else []


def _cheapest(batches: Sequence[T], elements: Callable[[T], int]) -> list[T]:
    ordered = sorted(batches, key=elements)
    return [*ordered[:1], *(batch for batch in ordered[1:] if elements(batch) <= _CHEAP_ELEMENTS)]


@contextmanager
def in_the_form_for(backend: Backend, graph: Path, *, is_quantised: bool) -> Iterator[Path]:
    """The stored graph suits classic TensorRT. For TensorRT-RTX, a quantised convolution gets its scales after it."""
    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch:
        if backend.name == "rtx" and is_quantised and move_channel_scales(model := load_model(graph)):
            save_model(model, graph := Path(scratch) / graph.name)
            del model
        yield graph


def _summary(backend: Backend, engine: EngineRecord) -> str:
    parts = [str(backend), f"{engine.size_bytes / 1e6:.1f} MB", counted(len(engine.kernels), "kernel")]
    if engine.fused_attentions:
        parts.append(counted(engine.fused_attentions, "fused attention"))
    if saving := engine.work[0].saving if engine.work else None:
        before, after = (format_bytes(side.bytes_moved) for side in (saving.before, saving.after))
        parts.append(f"optimize took the bytes moved in {saving.precision.upper()} from {before} to {after}")
    if engine.excluded_gpus:
        parts.append(f"for {', '.join(engine.gpus)} only")
    return ", ".join(parts)


def plugin_library(backend: Backend) -> Path:
    from trt_pipeline.plugin_library import ensure_library

    return ensure_library(backend.version, backend.name)
