"""Cutting a part out of a model."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.lookups import computed_from, holds_sequence
from trt_pipeline.graph.model import Model, dependencies

_FED_TYPES = tuple(map(np.dtype, ("bool", "float32", "int32", "int64")))


def extract(model: Model, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Model:
    """A copy that computes `outputs` (by default the model's own) and takes `inputs` rather than computing them.

    Its inputs are those of `inputs`, and of the model's own, that it needs.
    """
    part = model.copy()
    graph, tensors = part.graph, part.tensors()
    for name in (*inputs, *outputs):
        if name not in tensors:
            raise InputError(f'the graph has no tensor "{name}". {suggest(name, tensors)}')
        if isinstance(tensors[name], gs.Constant):
            raise InputError(f'"{name}" is a constant, so it cannot be an input or an output.')
    cuts = [tensors[name] for name in dict.fromkeys(inputs) if tensors[name].inputs]
    if any(tensor.dtype is None for tensor in cuts):
        infer_shapes(part)
    for tensor in cuts:
        if tensor.dtype is None:
            raise InputError(f'the type of "{tensor.name}" cannot be inferred. Cut at another tensor.')
        node = tensor.inputs[0]
        node.outputs[node.outputs.index(tensor)] = gs.Variable(part.fresh_name(f"{tensor.name}/unused"))
    if outputs:
        graph.outputs = [tensors[name] for name in dict.fromkeys(outputs)]
    part.tidy()
    needed = {tensor.name for node in graph.nodes for tensor in dependencies(node)}
    needed.update(tensor.name for tensor in graph.outputs)
    graph.inputs = [tensor for tensor in (*graph.inputs, *cuts) if tensor.name in needed]
    return part


def cut_before(flow: Flow, nodes: Collection[str]) -> list[str]:
    """The computed tensors that the named nodes do not affect, and that the outputs or the affected nodes need."""
    graph = flow.model.graph
    changed = flow.downstream(tensor for node in flow.nodes if node.name in nodes for tensor in node.outputs)
    affected = computed_from(graph, changed)  # shapes too, which may follow from values
    varying = computed_from(graph, (tensor.name for tensor in graph.inputs))
    computed = {tensor.name for node in graph.nodes for tensor in node.outputs}
    later = (node for node in graph.nodes if any(tensor.name in affected for tensor in node.outputs))
    needed = [*(tensor for node in later for tensor in dependencies(node)), *graph.outputs]
    plain = (tensor.name for tensor in needed if tensor.dtype in _FED_TYPES and not holds_sequence(tensor))
    wanted = (computed & varying) - affected
    return [name for name in dict.fromkeys(plain) if name in wanted]
