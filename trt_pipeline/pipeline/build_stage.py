"""The `build` stage."""

from __future__ import annotations

import gc
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trt_pipeline import host, progress
from trt_pipeline.bench.cases import plan_workloads
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.parsed import ObservedShapes, observe
from trt_pipeline.engine.transcript import BuildFailed
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.pipeline.culprit import with_culprit
from trt_pipeline.pipeline.job import Done, Job, graph_path, passed
from trt_pipeline.pipeline.saving import with_saving
from trt_pipeline.quantize.channel_scales import move_channel_scales
from trt_pipeline.recipe.profiles import resolve_profiles
from trt_pipeline.records.engine import Backend, EngineRecord
from trt_pipeline.records.signature import Signature
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Tensors
from trt_pipeline.storage import sha256_file
from trt_pipeline.text import counted, format_bytes

#: Beside the smallest, the golden batches with up to this many input elements are run to learn the graph's shapes.
_CHEAP_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Buildable:
    """A checked graph, with nothing of it left in memory, which the builder needs more."""

    #: The hashes of its files.
    files: Mapping[str, str]
    signature: Signature
    needs_plugin_library: bool


class _Observations(Record):
    batches: list[ObservedShapes]


def build(job: Job, graph: Buildable, manifest: Manifest) -> Done[None]:
    recipe, backend = job.recipe, job.backend
    assert backend
    profiles = resolve_profiles(graph.signature.inputs, recipe.batch, recipe.profiles)
    # A wrong bench section is a mistake on a host with no GPU too.
    plan_workloads(profiles, graph.signature.batch_axes, recipe.bench)
    libraries = [plugin_library(backend)] if graph.needs_plugin_library else []
    plugins = {f"plugins/{path.name}": sha256_file(path) for path in (*libraries, *recipe.build.plugins)}
    observed = _observe(job, graph, manifest)

    attempt = partial(build_engine, backend=backend, profiles=profiles, options=recipe.build, libraries=libraries)

    def produce(folder: Path) -> EngineRecord:
        is_quantised = bool(manifest.precision and manifest.precision.quantization)
        with in_the_form_for(backend, graph_path(job.folder, "precision"), is_quantised=is_quantised) as path:
            gc.collect()  # a graph is full of cycles, and the builder needs its memory
            try:
                return attempt(path, folder, observed=observed, count=True, on_progress=progress.report)
            except BuildFailed as error:
                raise with_culprit(error, path, attempt) from error

    key = {
        "graph": graph.files,
        "profiles": profiles,
        "options": recipe.build,
        "backend": backend,
        "gpu": host.find_gpu(),
        "plugins": plugins,
        "observed": observed,
    }
    result = job.cached("build", key, EngineRecord, produce)
    engine = with_saving(job, manifest, result.record, libraries)
    return Done(passed(result, _summary(backend, engine)), None, {"engine": engine}, result.files, plugins)


@contextmanager
def in_the_form_for(backend: Backend, graph: Path, *, is_quantised: bool) -> Iterator[Path]:
    """The stored graph suits classic TensorRT. For TensorRT-RTX, a quantised convolution gets its scales after it."""
    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch:
        if backend.name == "rtx" and is_quantised and move_channel_scales(model := load_model(graph)):
            save_model(model, graph := Path(scratch) / graph.name)
            del model
        yield graph


def _observe(job: Job, graph: Buildable, manifest: Manifest) -> list[ObservedShapes]:
    """Cached apart from the plan, so that other samples cost no build unless they give other shapes."""

    def produce(_: Path) -> _Observations:
        progress.report("reading the graph's shapes")
        batches = _cheap_batches(Bundle(job.folder, manifest))
        return _Observations(batches=observe(graph_path(job.folder, "precision"), batches))

    samples = [manifest.files[name] for case in manifest.golden for name in case.inputs.values()]
    return job.cached("build", {"graph": graph.files, "samples": samples}, _Observations, produce).record.batches


def _cheap_batches(bundle: Bundle) -> list[Tensors]:
    def elements(feeds: Tensors) -> int:
        return sum(values.size for values in feeds.values())

    batches = sorted((read_case(bundle, case)[0] for case in bundle.manifest.golden), key=elements)
    return [*batches[:1], *(feeds for feeds in batches[1:] if elements(feeds) <= _CHEAP_ELEMENTS)]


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
