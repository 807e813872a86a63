"""`dynamic_batch`: free a graph that was exported at a fixed batch, and prove the result against the original."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import NonNegativeInt, PositiveInt

from trt_pipeline.errors import InputError
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.lookups import holds_sequence, specs, static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.records.surgery import Outcome, Refusal, Rewrite
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.batching.first_image import as_reshapes
from trt_pipeline.surgery.batching.placement import Stuck, place_batch, tensor_places
from trt_pipeline.surgery.batching.probe import Trace, probe_graph
from trt_pipeline.surgery.batching.proof import CrossesSamples, Places, Proof, in_exported_batches, prove
from trt_pipeline.surgery.batching.rewrite import free_batch
from trt_pipeline.surgery.batching.routes import Place
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.editing import derive_shapes, recorded_shapes

BATCH = "batch"


class DynamicBatchOptions(PassOptions):
    inputs: list[str] | dict[str, NonNegativeInt] = []
    """The inputs that hold samples along their first axis, or each one's batch axis by name. By default, all
    whose first axis is as long as that of the input with most axes."""
    shapes: dict[str, list[PositiveInt]] = {}
    """Input shapes that the graph runs at as it is, if its dynamic axes need particular sizes."""


class DynamicBatchDetails(Record):
    exported_batch: int | None = None
    """`None` if the graph took any batch already."""
    proved_at: list[int] = []
    relative_error: float = 0
    places: dict[str, Place | None] = {}
    """Where tensors hold the batch. Inner tensors that have it first are left out."""


@dataclass(frozen=True)
class _Freed:
    model: Model
    probe: Trace
    proof: Proof
    #: `None` if only the inputs were relabelled.
    rewrote: list[Rewrite] | None


def apply(model: Model, options: DynamicBatchOptions, context: Context) -> Outcome:
    if sequence := next(filter(holds_sequence, model.graph.outputs), None):
        raise InputError(f'output "{sequence.name}" is not a tensor, so it has no batch axis. Add legalize first.')
    axes = _batch_axes(model, options)
    freed = _free(model, axes, options.shapes)
    if freed.rewrote is None and not _fixed_inputs(model, axes):
        return Outcome(rewrote=[], declined=[Refusal(node=name, reason="it takes any batch already") for name in axes])

    probe, proof, places = freed.probe, freed.proof, freed.proof.places
    _record_shapes(freed.model, probe, places, recorded_shapes(model))
    inlined = model.header != freed.model.header
    notes = ["inlined the model's functions, to reach the batch inside them"] if inlined else []
    model.graph, model.header, model.node_headers = freed.model.graph, freed.model.header, freed.model.node_headers
    for tensor in model.graph.outputs:
        if (place := places.get(tensor.name)) is None:
            notes.append(f'output "{tensor.name}" does not depend on the samples, so it has no batch axis')
        elif (size := probe.shape(tensor)[place.axis] // probe.batch) > 1:
            notes.append(f'output "{tensor.name}" has {size} rows for each sample on axis {place.axis}')
    if not proof.distinct:
        notes.append("every seeded sample gave the same outputs, so its proof is weak. Give the recipe real samples")
    ends = {tensor.name for tensor in (*model.graph.inputs, *model.graph.outputs)}
    details = DynamicBatchDetails(
        exported_batch=probe.batch,
        proved_at=proof.batches,
        relative_error=proof.relative_error,
        places={name: place for name, place in places.items() if name in ends or place not in (Place(0), None)},
    )
    return Outcome(
        rewrote=[Rewrite(node=name, description=f"freed axis {axes[name]}") for name in axes] + (freed.rewrote or []),
        notes=notes,
        details=details.model_dump(mode="json"),
    )


def _free(model: Model, axes: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> _Freed:
    """The first way that can be proved. Tracing knows the standard operators, and the others need not."""
    probe = probe_graph(model, axes, shapes)
    ways = [_traced, _relabelled] if _fixed_inputs(model, axes) else [_relabelled, _traced]
    failures = {}
    for way in [*ways, _through_first_image]:
        try:
            return way(model, probe)
        except CrossesSamples:
            raise
        except InputError as error:
            failures[way] = error
    if model.header.functions:
        inlined = model.copy()
        inline_functions(inlined)
        if not inlined.header.functions:
            return _free(inlined, axes, shapes)
    advice = "Export the model with a dynamic batch, or keep its batch and remove the pass."
    if len(axes) > 1:
        advice += " If an input holds no samples, list those that do under inputs."
    furthest = _through_first_image if isinstance(failures[_through_first_image], Stuck) else _traced
    raise InputError(f"{failures[furthest]}\n{advice}")


def _traced(model: Model, probe: Trace) -> _Freed:
    freed = _with_free_inputs(model, probe)
    routes = place_batch(freed, probe)
    found = tensor_places(probe, routes.values())
    rewrote = free_batch(freed, probe, routes, found)
    return _Freed(freed, probe, prove(model, freed, probe, dict.fromkeys(probe.shapes) | found), rewrote)


def _through_first_image(model: Model, probe: Trace) -> _Freed:
    """For a graph that takes `x[0]` and later puts the batch axis back."""
    reshaped = as_reshapes(model, probe)
    freed = _traced(reshaped, probe_graph(reshaped, probe.axes, probe.trials[0] if len(probe.trials) == 1 else {}))
    for tensor in freed.model.graph.outputs:
        if (place := freed.proof.places.get(tensor.name)) and freed.probe.shape(tensor)[place.axis] != 1:
            raise InputError(f'output "{tensor.name}" has no batch axis.')
    return replace(freed, proof=prove(model, freed.model, freed.probe, freed.proof.places))


def _relabelled(model: Model, probe: Trace) -> _Freed:
    """Only the inputs change, which is enough for a graph that reads its sizes from them."""
    freed = _with_free_inputs(model, probe)
    proof = prove(model, freed, probe, None)
    if not proof.distinct and _fixed_inputs(model, probe.axes):
        raise InputError("the outputs do not show whether the samples are kept apart.")
    return _Freed(freed, probe, proof, None)


def _fixed_inputs(model: Model, axes: Mapping[str, int]) -> bool:
    return any(static_size(tensor, axes[tensor.name]) for tensor in model.graph.inputs if tensor.name in axes)


def _with_free_inputs(model: Model, probe: Trace) -> Model:
    freed = model.copy()
    for tensor in freed.graph.inputs:
        if tensor.name in probe.axes:
            tensor.shape[probe.axes[tensor.name]] = BATCH
    return freed


def _record_shapes(
    model: Model, probe: Trace, places: Places, before: Mapping[str, Sequence[int | str | None]]
) -> None:
    """Inference loses sizes at a computed shape, and later passes need them."""
    derive_shapes(model)
    for tensor in (tensor for node in model.graph.nodes for tensor in node.outputs if tensor.name in places):
        shape = probe.shape(tensor) if probe.static else before.get(tensor.name)
        if shape is not None and len(shape) == len(probe.shape(tensor)):
            tensor.shape = [None if str(size).startswith("unk__") else size for size in shape]
            if place := places[tensor.name]:
                tensor.shape[place.axis] = BATCH if probe.shape(tensor)[place.axis] == probe.batch else None


def _batch_axes(model: Model, options: DynamicBatchOptions) -> dict[str, int]:
    inputs = {tensor.name: tensor for tensor in model.graph.inputs}
    for key, names in (("inputs", options.inputs), ("shapes", options.shapes)):
        for name in names:
            model.input(name, key=(key,))
    for name, tensor in inputs.items():
        if tensor.shape is None or tensor.dtype is None:
            raise InputError(f'input "{name}" has no declared shape. Give it one with set_input_shapes first.')
        if len(options.shapes.get(name, tensor.shape)) != len(tensor.shape):
            raise InputError(f"{specs([tensor])[0]} needs {len(tensor.shape)} sizes.", key=("shapes", name))

    axes = options.inputs if isinstance(options.inputs, dict) else dict.fromkeys(options.inputs, 0)
    if not axes and (ranked := [tensor for tensor in inputs.values() if tensor.shape]):
        batch = static_size(max(ranked, key=lambda tensor: len(tensor.shape)), 0)
        axes = {tensor.name: 0 for tensor in ranked if static_size(tensor, 0) == batch}
    if not axes or any(axis >= len(inputs[name].shape) for name, axis in axes.items()):
        described = ", ".join(map(str, specs(inputs.values()))) or "none"
        raise InputError(f"found no batch axis in the inputs ({described}). Check inputs, or remove the pass.")
    if empty := next((name for name, axis in axes.items() if static_size(inputs[name], axis) == 0), None):
        raise InputError(f'input "{empty}" has a batch of 0, so nothing could be proved. Export it at a batch of 1.')
    if len({static_size(inputs[name], axis) for name, axis in axes.items()} - {None}) > 1:
        described = " and ".join(map(str, specs(inputs[name] for name in axes)))
        raise InputError(f"{described} do not have the same batch. List only those that do.", key=("inputs",))
    return axes


def reference(options: DynamicBatchOptions, details: DynamicBatchDetails, before: Evaluate) -> Evaluate:
    if (exported := details.exported_batch) is None:
        return before

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        return in_exported_batches(lambda one: before(one, names), feeds, details.places, exported)

    return evaluate


PASS = Pass(DynamicBatchOptions, apply, looks_for="fixed batch", reference=reference, details=DynamicBatchDetails)
