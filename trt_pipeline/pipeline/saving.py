"""What the `optimize` pass saved: the same recipe without it, taken through the same stages and the same builder."""

from __future__ import annotations

import gc
import tempfile
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

from trt_pipeline import progress
from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.engine.build import count_work
from trt_pipeline.pipeline import graph_stages
from trt_pipeline.pipeline.job import Job
from trt_pipeline.pipeline.precision_stage import precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.records.engine import EngineRecord, Saving, Totals, Work
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Profile

_PASS = "optimize"


class _Savings(Record):
    by_profile: list[Saving]


def with_saving(job: Job, manifest: Manifest, engine: EngineRecord, libraries: Sequence[Path]) -> EngineRecord:
    """`engine` with what the pass saved, or with why that is not known. A rebuild has no recipe to repeat."""
    rewrote = any(record.rewrote for record in manifest.passes if record.name == _PASS)
    counted = len(engine.work) == len(engine.profiles)
    if not (rewrote and counted and any(step.name == _PASS for step in job.recipe.surgery)):
        return engine
    key = {
        "recipe": job.recipe.model_dump(mode="json", exclude={"name", "bench", "evaluate", "tune"}),
        "inputs": manifest.inputs,
        "graphs": {name: digest for name, digest in manifest.files.items() if name.startswith("graphs/")},
        "plan": engine.sha256,
    }
    try:
        savings = job.cached("build", key, _Savings, lambda _: _measure(job, manifest, engine, libraries)).record
    except Exception as error:  # noqa: BLE001 (the plan is good, and no figure about it is worth losing it)
        cause = str(error).partition("\n")[0] or type(error).__name__
        note = f"What {_PASS} saved is not known, because the recipe fails without it: {cause}"
        return engine.model_copy(update={"work_notes": [*engine.work_notes, note]})
    pairs = zip(engine.work, savings.by_profile, strict=True)
    return engine.model_copy(update={"work": [work.model_copy(update={"saving": saving}) for work, saving in pairs]})


def _measure(job: Job, manifest: Manifest, engine: EngineRecord, libraries: Sequence[Path]) -> _Savings:
    recipe, optimized = job.recipe, engine.work
    assert manifest.precision
    assert manifest.signature
    # The largest shapes are most of the precision stage's work. They are tried again after a promotion or a rescale.
    if not (manifest.precision.promoted or manifest.precision.rescaled or manifest.signature.state):
        recipe = recipe.model_copy(update={"batch": None, "profiles": list(map(_up_to_optimal, engine.profiles))})
    if recipe.precision.is_quantised:
        # Calibrating again would double the run, and might quantise other layers, so both sides stay floats.
        recipe = recipe.model_copy(update={"precision": PrecisionOptions(type=recipe.precision.float_type)})
        optimized = _count(job, recipe, engine, libraries)
    others = [step for step in recipe.surgery if step.name != _PASS]
    plain = _count(job, recipe.model_copy(update={"surgery": others}), engine, libraries)
    return _Savings(
        by_profile=[
            Saving(precision=recipe.precision.type, before=Totals.of(before.kernels), after=Totals.of(after.kernels))
            for before, after in zip(plain, optimized, strict=True)
        ]
    )


def _up_to_optimal(profile: Profile) -> Profile:
    return {name: bounds.model_copy(update={"max": bounds.opt}) for name, bounds in profile.items()}


def _count(job: Job, recipe: Recipe, engine: EngineRecord, libraries: Sequence[Path]) -> list[Work]:
    assert job.backend
    watched = copy_context()

    def relabel(_: str = "", done: int = 0, total: int = 0) -> None:
        """The stages' own phases would read as if the run had started again."""
        watched.run(progress.report, f"counting what {_PASS} saved", done, total)

    relabel()
    with progress.listening(relabel), tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch:
        variant = replace(job, recipe=recipe, folder=Path(scratch))
        graph = _final_graph(variant)
        gc.collect()  # the builder needs the graphs' memory
        return count_work(graph, job.backend, engine.profiles, recipe.build, libraries=libraries)


def _final_graph(job: Job) -> Path:
    exported = graph_stages.export(replace(job, force=False)).value  # this run has just put it in the cache
    edited = graph_stages.surgery(job, exported, will_build=True).value
    return precision(job, edited).value.path
