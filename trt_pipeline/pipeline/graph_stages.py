"""The stages that make the FP32 graphs: `export` and `surgery`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.check.reference import Edits, Reference
from trt_pipeline.errors import InputError, suggest
from trt_pipeline.export.stage import export_model, fingerprint
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.io import save_model, weight_files
from trt_pipeline.graph.lookups import holds_sequence, specs
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.inputs.hashes import hash_samples
from trt_pipeline.inputs.registry import FILE_KINDS
from trt_pipeline.ops import needs_plugin_library
from trt_pipeline.oracle.rounding import QUANTISING_OPS, narrow_type
from trt_pipeline.pipeline.job import Done, Graph, Job, graph_path, passed
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.source import ExportRecord
from trt_pipeline.records.surgery import PassRecord, Refusal, by_reason
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.signature.evidence import InputEvidence
from trt_pipeline.signature.inputs.state import require_sound_state
from trt_pipeline.signature.reading import signature_from
from trt_pipeline.storage import sha256_file
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import final_names, run_passes


class SurgeryRecord(Edits):
    unsupported: list[Refusal]
    needs_plugin_library: bool


@dataclass(frozen=True)
class Exported:
    graph: Graph
    record: ExportRecord


@dataclass(frozen=True)
class Edited:
    graph: Graph
    record: SurgeryRecord
    reference: Reference
    #: With `reference_inputs`, all that decides a comparison with the reference, for cache keys.
    key: dict[str, object]

    def reference_inputs(self) -> dict[str, str]:
        """The hashes of the samples and of `check.reference`, with its external weights."""
        recipe = self.reference.recipe
        hashes = hash_samples(recipe.samples)
        if path := recipe.check.reference:
            if not path.is_file():
                message = f"{path} does not exist. Paths are relative to the recipe."
                raise InputError(message, key=("check", "reference"))
            hashes[f"reference/{path.name}"] = sha256_file(path)
            for name in weight_files(path):
                if (weights := path.parent / name).is_file():  # otherwise loading the model says what is missing
                    hashes[f"reference/{name}"] = sha256_file(weights)
        return hashes


def export(job: Job) -> Done[Exported]:
    source, made = job.recipe.source, []
    ingredients = fingerprint(source)

    def produce(folder: Path) -> ExportRecord:
        model, record = export_model(source, graph_path(folder, "export"))
        made.append(model)
        return record

    result = job.cached("export", {"source": source, "ingredients": ingredients}, ExportRecord, produce)
    record = result.record
    return Done(
        passed(result, _inputs_to_outputs(record.inputs, record.outputs)),
        Exported(Graph(graph_path(job.folder, "export"), result.files, *made), record),
        {"export": record, "class_names": job.recipe.class_names or record.class_names},
        result.files,
        ingredients,
    )


def surgery(job: Job, exported: Exported, *, will_build: bool) -> Done[Edited]:
    recipe, made = job.recipe, []
    precision, signature = recipe.precision, _signature(job, exported)
    context = Context(job.backend, precision.float_type, recipe.samples, signature, precision.is_quantised)

    def produce(folder: Path) -> SurgeryRecord:
        made.append(exported.graph.load().copy())
        record = _edit(made[0], job, context)
        save_model(made[0], graph_path(folder, "surgery"))
        return record

    # Other files as samples need no new surgery, unless they change the signature.
    stated = recipe.samples.model_dump(exclude={*FILE_KINDS, "npz", "limit", "seed", "noise"})
    steps = recipe.model_dump(mode="json", by_alias=True, include={"surgery"})
    key = {"graph": exported.graph.files, "steps": steps, "taps": recipe.check.taps}
    key["context"] = vars(context) | {"samples": stated}
    result = job.cached("surgery", key | {"own_plugins": bool(recipe.build.plugins)}, SurgeryRecord, produce)
    record = result.record
    if will_build and record.unsupported:
        lines = by_reason(record.unsupported)
        more = [f'"trt-pipeline inspect" lists {len(lines) - 5} more.'] if len(lines) > 5 else []
        raise InputError("\n".join([f"{job.backend} cannot build this graph:", *lines[:5], *more]), key=("surgery",))

    graph = Graph(graph_path(job.folder, "surgery"), result.files, *made)
    reference = Reference(recipe, exported.record, record, exported.graph.load, graph.load)
    settings = recipe.model_dump(mode="json", include={"batch", "profiles", "samples", "class_names"})
    settings["check"] = recipe.check.model_dump(mode="json", exclude_unset=True)  # INT8 has other defaults than these
    settings["labelled"] = recipe.evaluate is not None  # which is evidence of what the outputs are
    settings["signature"] = record.signature
    comparing = {"original": exported.graph.files, "steps": steps, "settings": settings, "tf32": recipe.build.tf32}
    return Done(
        passed(result, ", ".join(map(_brief, record.passes)) or "no passes"),
        Edited(graph, record, reference, comparing | {"export": exported.record, "graph": graph.files}),
        {"passes": record.passes},
        result.files,
    )


def _signature(job: Job, exported: Exported) -> Signature:
    recipe, hashes = job.recipe, {}
    renamed = final_names(recipe.surgery, (spec.name for spec in (*exported.record.inputs, *exported.record.outputs)))
    evaluated_on = [key for key in FILE_KINDS if getattr(recipe.evaluate, key, None)]
    changes = any(step.name in ("normalize_input", "resize_input") for step in recipe.surgery)
    with suppress(InputError):  # a run that stops after surgery needs no samples
        hashes = hash_samples(recipe.samples)

    def produce(folder: Path) -> Signature:
        model = exported.graph.load().copy()
        infer_shapes(model)
        return signature_from(InputEvidence(model, recipe.samples, renamed, evaluated_on, changes, state=recipe.state))

    stated = {
        "samples": recipe.samples,
        "files": hashes,
        "renamed": renamed,
        "evaluated_on": evaluated_on,
        "changes": changes,
        "state": recipe.state,
    }
    return job.cached("surgery", {"signature_of": exported.graph.files, **stated}, Signature, produce).record


def _edit(model: Model, job: Job, context: Context) -> SurgeryRecord:
    from trt_pipeline.surgery.support import find_unsupported

    recipe, tensors = job.recipe, model.tensors()
    for alias, name in recipe.check.taps.items():
        if name not in tensors:
            message = f'the model has no tensor "{name}". {suggest(name, tensors)}'
            raise InputError(message, key=("check", "taps", alias))
    done = run_passes(model, recipe.surgery, context, recipe.check.taps.values())
    for tensor in model.graph.inputs:
        if tensor.dtype is None or tensor.shape is None:
            raise InputError(
                f'input "{tensor.name}" is not a tensor of known type and rank. Give it a shape with the '
                "set_input_shapes pass, or export the model again.",
                key=("source",),
            )
    if other := next(filter(holds_sequence, model.graph.outputs), None):
        raise InputError(
            f'output "{other.name}" is a sequence, a map or an optional, and an engine gives only tensors. Add the '
            '"legalize" pass, which gives an output for each tensor of a sequence, or drop it with "prune".',
            key=("surgery",),
        )
    require_sound_state(done.signature)
    return SurgeryRecord(
        passes=done.records,
        signature=done.signature,
        inputs=specs(model.graph.inputs),
        outputs=specs(model.graph.outputs),
        unsupported=find_unsupported(model, job.backend) if job.backend and not recipe.build.plugins else [],
        needs_plugin_library=needs_plugin_library(model),
        narrow_type=narrow_type(model),
        quantised=any(node.op in QUANTISING_OPS for node in all_nodes(model.graph)),
    )


def _inputs_to_outputs(inputs: list[TensorSpec], outputs: list[TensorSpec]) -> str:
    def first(tensors: list[TensorSpec]) -> str:
        more = f" and {len(tensors) - 1} more" if len(tensors) > 1 else ""
        return f"{tensors[0]}{more}" if tensors else "nothing"

    return f"{first(inputs)} to {first(outputs)}"


def _brief(record: PassRecord) -> str:
    if (count := len(record.rewrote)) != 1:
        return f"{record.name} x{count}"
    return f"{record.name} ({record.variant})" if record.variant and record.exact_outputs else record.name
