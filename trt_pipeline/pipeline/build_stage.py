"""The `build` stage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline import host, progress
from trt_pipeline.bench.cases import plan_workloads
from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.engine.build import build_engine
from trt_pipeline.pipeline.job import Done, Job, graph_path, passed
from trt_pipeline.recipe.profiles import resolve_profiles
from trt_pipeline.records.engine import Backend, EngineRecord
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.storage import sha256_file


@dataclass(frozen=True)
class Buildable:
    """A checked graph, with nothing of it left in memory, which the builder needs more."""

    #: The hashes of its files.
    files: Mapping[str, str]
    inputs: list[TensorSpec]
    needs_plugin_library: bool


def build(job: Job, graph: Buildable, manifest: Manifest | None = None) -> Done[None]:
    recipe, backend = job.recipe, job.backend
    assert backend
    profiles = resolve_profiles(graph.inputs, recipe.batch, recipe.profiles)
    plan_workloads(profiles, recipe.bench)  # a wrong bench section is a mistake on a host with no GPU too
    libraries = [plugin_library(backend)] if graph.needs_plugin_library else []
    plugins = {f"plugins/{path.name}": sha256_file(path) for path in (*libraries, *recipe.build.plugins)}

    def produce(folder: Path) -> EngineRecord:
        path = graph_path(job.folder, "precision")
        return build_engine(
            path, folder, backend, profiles, recipe.build, libraries=libraries, on_progress=progress.report
        )

    key = {
        "graph": graph.files,
        "profiles": profiles,
        "options": recipe.build,
        "backend": backend,
        "gpu": host.find_gpu(),
        "plugins": plugins,
    }
    result = job.cached("build", key, EngineRecord, produce)
    engine = result.record
    attentions = f", {engine.fused_attentions} fused attention" if engine.fused_attentions else ""
    summary = f"{backend}, {engine.size_bytes / 1e6:.1f} MB, {len(engine.kernels)} kernels{attentions}"
    summary += "s" * (engine.fused_attentions > 1) + f", for {', '.join(engine.gpus)} only" * bool(engine.excluded_gpus)
    return Done(passed(result, summary), None, {"engine": engine}, result.files, plugins)


def plugin_library(backend: Backend) -> Path:
    from trt_pipeline.plugin_library import ensure_library

    return ensure_library(backend.version, backend.name)
