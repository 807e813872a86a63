"""Retyping the chosen nodes, and casting wherever the two types meet."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.model import Model, all_nodes, subgraphs
from trt_pipeline.graph.proto import constants
from trt_pipeline.graph.weights import release_pages
from trt_pipeline.oracle.rounding import cast_node, retype_attributes, twin
from trt_pipeline.precision.formats import Format
from trt_pipeline.precision.operators import data_inputs, data_outputs, is_fp32, takes_any_type
from trt_pipeline.precision.ranges import range_of
from trt_pipeline.shapes import Array

_FP32 = np.dtype(np.float32)
#: The tensor that holds a value in a given type, by the value's name and that type.
_Versions = ChainMap[tuple[str, np.dtype[Any]], gs.Tensor]


class Converter:
    """Makes mixed-precision copies of one FP32 model. They share their narrow weights.

    Every tensor keeps its name. `floors` are those of masks, and `narrow_ends` names inputs and outputs.
    """

    def __init__(self, model: Model, narrow: Format, floors: Mapping[str, float], narrow_ends: Collection[str]):
        self._source, self._narrow, self._floors, self._narrow_ends = model, narrow, floors, narrow_ends
        self._weights: dict[str, Array] = {}

    def convert(self, chosen: Collection[str]) -> Model:
        """A copy in which the nodes named in `chosen` are narrow."""
        model = self._source.copy()
        # Which operands were FP32 cannot be seen once their producers have been retyped.
        slots = {node.name: list(data_inputs(node)) for node in all_nodes(model.graph) if node.name in chosen}
        retyped = {tensor.name for node in all_nodes(model.graph) for tensor in node.inputs if is_fp32(tensor)}
        for tensor in model.graph.inputs:
            if tensor.name in self._narrow_ends:
                tensor.dtype = self._narrow.dtype
        self._convert_graph(model, model.graph, slots, retyped, ChainMap())
        model.tidy()
        _restore_weight_names(model, self._narrow)
        return model

    def _convert_graph(
        self, model: Model, graph: gs.Graph, slots: dict[str, list[int]], retyped: set[str], versions: _Versions
    ) -> None:
        g = Builder(model, "precision", gs.Graph())
        results = {tensor.name for tensor in graph.outputs}
        for node in graph.nodes:
            for body in subgraphs(node):
                self._convert_graph(model, body, slots, retyped, versions.new_child())
            for index, tensor in enumerate(node.inputs):
                if tensor.name in retyped and not takes_any_type(node):
                    dtype = self._narrow.dtype if index in slots.get(node.name, ()) else _FP32
                    if tensor.dtype != dtype:
                        node.inputs[index] = self._version(g, tensor, dtype, versions)
            g.graph.nodes.append(node)

            made = self._narrow.dtype if node.name in slots and data_outputs(node) else _FP32
            if made != _FP32:
                retype_attributes(node, _FP32, made)
            for index, tensor in enumerate(node.outputs):
                if not is_fp32(tensor):
                    continue
                promised = self._narrow.dtype if tensor.name in self._narrow_ends else _FP32
                tensor.dtype = promised if tensor.name in results else made
                if tensor.dtype != made:
                    node.outputs[index] = versions[tensor.name, made] = twin(model, tensor, made)
                    g.graph.nodes.append(cast_node(model, node.outputs[index], tensor))
        graph.nodes = g.graph.nodes

    def _version(self, g: Builder, tensor: gs.Tensor, dtype: np.dtype[Any], versions: _Versions) -> gs.Tensor:
        if (tensor.name, dtype) not in versions:
            if isinstance(tensor, gs.Constant):
                name = g.model.fresh_name(f"{tensor.name}/{dtype.name}")
                versions.maps[-1][tensor.name, dtype] = gs.Constant(name, self._narrow_weight(tensor))
            else:
                source = g.wrap(tensor)
                if dtype != _FP32 and tensor.name in self._floors:
                    # Minus infinity is the same in every type, and a model may rely on the NaN that it gives.
                    hidden = source < float(np.finfo(np.float32).min)
                    source = g.where(hidden, source, g.maximum(source, self._floors[tensor.name]))
                versions[tensor.name, dtype] = twin(g.model, tensor, dtype)
                g.graph.nodes.append(cast_node(g.model, source.tensor, versions[tensor.name, dtype]))
        return versions[tensor.name, dtype]

    def _narrow_weight(self, tensor: gs.Constant) -> Array:
        if tensor.name not in self._weights:
            values, largest = tensor.values, self._narrow.largest
            low, found = self._floors.get(tensor.name, -largest), range_of(values)
            if found.low < low or found.high > largest:
                values = np.where(np.isinf(values), values, np.clip(values, low, largest))
            self._weights[tensor.name] = np.asarray(values.astype(self._narrow.dtype))
            release_pages(tensor.values)
        return self._weights[tensor.name]


def _restore_weight_names(model: Model, narrow: Format) -> None:
    """A weight that is needed in the narrow type alone gets its own name back."""
    weights = constants(model)
    taken = {tensor.name for tensor in weights} | model.tensors().keys()
    for tensor in weights:
        if (name := tensor.name.removesuffix(f"/{narrow.dtype.name}")) not in taken:
            tensor.name = name
