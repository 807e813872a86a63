"""The `build` stage."""

from __future__ import annotations

from pathlib import Path

from trt_pipeline import host
from trt_pipeline.bench.cases import plan_workloads
from trt_pipeline.bundle.manifest import StageRecord
from trt_pipeline.engine.build import build_engine
from trt_pipeline.pipeline.job import Job, graph_path
from trt_pipeline.recipe.profiles import resolve_profiles
from trt_pipeline.records.engine import Backend, EngineRecord
from trt_pipeline.storage import sha256_file


def build(job: Job) -> StageRecord:
    recipe, backend = job.recipe, job.backend
    assert backend
    profiles = resolve_profiles(job.edited.inputs, recipe.batch, recipe.profiles)
    plan_workloads(profiles, recipe.bench)  # a wrong bench section is a mistake on a host with no GPU too
    libraries = [plugin_library(backend)] if job.edited.needs_plugin_library else []
    plugins = {f"plugins/{path.name}": sha256_file(path) for path in (*libraries, *recipe.build.plugins)}
    job.models.clear()  # the builder needs the memory more

    def produce(folder: Path) -> EngineRecord:
        graph, progress = graph_path(job.folder, "precision"), job.observer.stage_progressed
        return build_engine(graph, folder, backend, profiles, recipe.build, libraries=libraries, on_progress=progress)

    key = {
        "graph": job.written["precision"],
        "profiles": profiles,
        "options": recipe.build,
        "backend": backend,
        "gpu": host.find_gpu() if backend.name == "tensorrt" else None,
        "plugins": plugins,
    }
    result = job.cached("build", key, EngineRecord, produce)
    engine = result.record
    job.update(engine=engine, inputs=job.manifest.inputs | plugins)
    attentions = f", {engine.fused_attentions} fused attention" if engine.fused_attentions else ""
    summary = f"{backend}, {engine.size_bytes / 1e6:.1f} MB, {len(engine.kernels)} kernels{attentions}"
    return StageRecord(status="passed", cached=result.cached, summary=summary + "s" * (engine.fused_attentions > 1))


def plugin_library(backend: Backend) -> Path:
    from trt_pipeline.plugin_library import ensure_library

    return ensure_library(backend.version, backend.name)
