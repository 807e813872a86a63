"""The stages that make the graphs: `export`, `surgery` and `precision`."""

from __future__ import annotations

from pathlib import Path

from trt_pipeline.bundle.manifest import StageRecord
from trt_pipeline.errors import InputError, suggest
from trt_pipeline.export.stage import export_model, fingerprint
from trt_pipeline.graph.io import save_model
from trt_pipeline.graph.lookups import specs
from trt_pipeline.ops import needs_plugin_library, with_tensorrt_hints
from trt_pipeline.oracle.rounding import narrow_type
from trt_pipeline.pipeline.job import EditedGraph, Job, graph_path
from trt_pipeline.pipeline.yardstick import Yardstick
from trt_pipeline.records.precision import PrecisionRecord
from trt_pipeline.records.source import ExportRecord
from trt_pipeline.records.surgery import PassRecord, by_reason
from trt_pipeline.samples.cases import Batches, all_cases, sweep_cases
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes


def export(job: Job) -> StageRecord:
    source = job.recipe.source
    ingredients = fingerprint(source)

    def produce(folder: Path) -> ExportRecord:
        job.models["export"], record = export_model(source, graph_path(folder, "export"))
        return record

    result = job.cached("export", {"source": source, "ingredients": ingredients}, ExportRecord, produce)
    record = result.record
    job.update(export=record, class_names=record.class_names, inputs=job.manifest.inputs | ingredients)
    return StageRecord(status="passed", cached=result.cached, summary=_signature(record.inputs, record.outputs))


def surgery(job: Job, *, will_build: bool) -> StageRecord:
    recipe = job.recipe
    context = Context(job.backend, recipe.precision.type)

    def produce(folder: Path) -> EditedGraph:
        from trt_pipeline.surgery.support import find_unsupported

        model = job.model("export").copy()
        tensors = model.tensors()
        for alias, name in recipe.check.taps.items():
            if name not in tensors:
                message = f'the model has no tensor "{name}". {suggest(name, tensors)}'
                raise InputError(message, key=("check", "taps", alias))
        passes = run_passes(model, recipe.surgery, context, recipe.check.taps.values())
        for tensor in model.graph.inputs:
            if tensor.dtype is None or tensor.shape is None:
                raise InputError(
                    f'input "{tensor.name}" is not a tensor of known type and rank. Give it a shape with the '
                    "set_input_shapes pass, or export the model again.",
                    key=("source",),
                )
        save_model(model, graph_path(folder, "surgery"))
        job.models["surgery"] = model
        return EditedGraph(
            passes=passes,
            inputs=specs(model.graph.inputs),
            outputs=specs(model.graph.outputs),
            unsupported=find_unsupported(model, job.backend) if job.backend and not recipe.build.plugins else [],
            needs_plugin_library=needs_plugin_library(model),
            narrow_type=narrow_type(model),
        )

    key = {
        "graph": job.written["export"],
        "steps": job.manifest.recipe["surgery"],
        "context": context,
        "taps": recipe.check.taps,
    }
    result = job.cached("surgery", key | {"own_plugins": bool(recipe.build.plugins)}, EditedGraph, produce)
    record = result.record
    if will_build and record.unsupported:
        lines = by_reason(record.unsupported)
        more = [f'"trt-pipeline inspect" lists {len(lines) - 5} more.'] if len(lines) > 5 else []
        raise InputError("\n".join([f"{job.backend} cannot build this graph:", *lines[:5], *more]), key=("surgery",))
    job.edited = record
    job.update(passes=record.passes)
    return StageRecord(
        status="passed", cached=result.cached, summary=", ".join(map(_brief, record.passes)) or "no passes"
    )


def precision(job: Job, *, every_case: bool = False) -> StageRecord:
    """`every_case` judges the result at each corner of each profile, not only at the optimal shape."""
    options = job.recipe.precision
    yardstick = None if options.type == "fp32" else Yardstick(job)

    def produce(folder: Path) -> PrecisionRecord:
        from trt_pipeline.check.run import blaming_shapes
        from trt_pipeline.precision.lower import Goal, describe_precision, lower_precision

        model = job.model("surgery")
        if yardstick is None:
            record = describe_precision(model, options.type)
        else:
            cases = (all_cases if every_case else sweep_cases)(yardstick.profiles, yardstick.samples)
            goal = Goal(
                batches=Batches(cases, yardstick.samples),
                criteria=yardstick.criteria,
                exact_outputs=yardstick.promises.exact_outputs,
                expected=yardstick.reference if yardstick.criteria.detections else None,
                threads=job.recipe.check.threads,
            )
            with blaming_shapes(cases[0]):
                model, record = lower_precision(model, options, goal)
        job.models["precision"] = with_tensorrt_hints(model)
        save_model(job.models["precision"], graph_path(folder, "precision"))
        return record

    key = {"graph": job.written["surgery"], "options": options, "yardstick": yardstick and yardstick.key}
    result = job.cached("precision", key | {"every_case": every_case}, PrecisionRecord, produce)
    record = result.record
    job.update(precision=record)
    summary = f"{record.type}: {record.weight_coverage:.1%} of weights, {record.node_coverage:.0%} of nodes"
    return StageRecord(status="passed", cached=result.cached, summary=summary if yardstick else "left as it is")


def _signature(inputs: list[TensorSpec], outputs: list[TensorSpec]) -> str:
    def first(tensors: list[TensorSpec]) -> str:
        more = f" and {len(tensors) - 1} more" if len(tensors) > 1 else ""
        return f"{tensors[0]}{more}" if tensors else "nothing"

    return f"{first(inputs)} to {first(outputs)}"


def _brief(record: PassRecord) -> str:
    if method := record.details.get("method"):
        return f"{record.name} ({method})"
    return record.name if len(record.rewrote) == 1 else f"{record.name} x{len(record.rewrote)}"
