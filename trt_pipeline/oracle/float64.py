"""Every TensorRT computes a float64 tensor in float32, and takes and gives float32 in its place."""

from __future__ import annotations

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import quoted
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.lookups import type_name
from trt_pipeline.graph.model import Model, all_graphs, all_nodes
from trt_pipeline.oracle.rounding import cast_node, twin, type_code

_LARGEST = np.finfo(np.float32).max


def without_float64(model: Model) -> Model:
    """What an engine would compute. Inputs and outputs keep their types, so the same feeds and checks fit."""
    if model.header.functions:
        model = model.copy()
        inline_functions(model)
    if not _doubles(model):
        return model
    model = model.copy()
    graph = model.graph
    inputs, outputs = ([*map(_is_double, ends)] for ends in (graph.inputs, graph.outputs))
    for tensor in _doubles(model):
        if isinstance(tensor, gs.Constant):
            tensor.values = _narrowed(tensor).values
        else:
            tensor.dtype = np.dtype(np.float32)
    for node in all_nodes(graph):
        for key, value in node.attrs.items():
            if isinstance(value, gs.Constant) and _is_double(value):
                node.attrs[key] = _narrowed(value)
            elif _names_double(key, value):
                node.attrs[key] = type_code(np.float32)

    for ends, doubles in ((graph.inputs, inputs), (graph.outputs, outputs)):
        for index in np.flatnonzero(doubles):
            inner = ends[index]
            ends[index] = outer = twin(model, inner, np.float64)
            outer.name, inner.name = inner.name, outer.name
            graph.nodes.append(cast_node(model, *((outer, inner) if ends is graph.inputs else (inner, outer))))
    model.tidy()
    return model


def why_float64_matters(model: Model) -> str:
    """What to say of a graph that fails its check. Empty if it has no float64."""
    if inputs := [tensor.name for tensor in model.graph.inputs if _is_double(tensor)]:
        return (
            f"TensorRT has no float64, so the engine would take {quoted(inputs)} as float32, with about 7 digits. "
            "Subtract any large offset before the model, and export it for the rest."
        )
    computed = (tensor.name for tensor in _doubles(model) if tensor.inputs)
    if name := next(computed, None):
        return f'TensorRT has no float64, so the engine would compute "{name}" in float32, with about 7 digits.'
    return ""


def _doubles(model: Model) -> list[gs.Tensor]:
    """With the results of casts to float64, whose types may not have been inferred."""
    found = [tensor for graph in all_graphs(model.graph) for tensor in (*graph.inputs, *graph.outputs)]
    found = [*filter(_is_double, found)]
    for node in all_nodes(model.graph):
        found += filter(_is_double, (*node.inputs, *node.outputs))
        found += node.outputs[:1] if any(_names_double(*item) for item in node.attrs.items()) else []
    return found


def _names_double(key: str, value: object) -> bool:
    return key in ("to", "dtype", "output_datatype") and value == type_code(np.float64)


def _narrowed(tensor: gs.Constant) -> gs.Constant:
    """The parser clamps what float32 cannot hold."""
    values = np.where(np.isinf(tensor.values), tensor.values, np.clip(tensor.values, -_LARGEST, _LARGEST))
    return gs.Constant(tensor.name, values.astype(np.float32))


def _is_double(tensor: gs.Tensor) -> bool:
    return type_name(tensor) == "float64"
