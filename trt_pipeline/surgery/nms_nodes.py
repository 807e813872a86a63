"""Replacing an NMS node where it stands, so that its outputs keep their names and consumers."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, all_graphs, all_nodes
from trt_pipeline.surgery.editing import Sizes


def find_nodes(model: Model, op: str) -> list[tuple[gs.Graph, gs.Node]]:
    """Each node of this type with the graph that holds it. Functions are inlined only if one hides such a node."""
    if any(node.op_type == op for function in model.header.functions for node in function.node):
        inline_functions(model)
        infer_shapes(model)
    return [(graph, node) for graph in all_graphs(model.graph) for node in graph.nodes if node.op == op]


def replace_node(g: Builder, node: gs.Node, values: Sequence[Value], shapes: Sequence[Sizes]) -> list[gs.Tensor]:
    """Give the node's outputs these values, and return them. `shapes` leave out the batch axis."""
    outputs = list(node.outputs)
    batch = node.inputs[0].shape[0] if node.inputs[0].shape else None
    for tensor, value, shape in zip(outputs, values, shapes, strict=False):
        if tensor.name:
            g.replace(tensor, value)
            tensor.dtype, tensor.shape = value.dtype, [batch, *shape]
    others = [other for other in all_nodes(g.model.graph) if other is not node]
    g.graph.nodes = [other for other in g.graph.nodes if other is not node]
    if node.domain and all(other.domain != node.domain for other in others):
        for entry in [entry for entry in g.model.header.opset_import if entry.domain == node.domain]:
            g.model.header.opset_import.remove(entry)
    return outputs


def as_outputs(model: Model, tensors: Sequence[gs.Tensor]) -> list[str]:
    """The names under which the graph gives out `tensors` unchanged, or nothing unless it gives them all."""
    given = {tensor.name for tensor in model.graph.outputs}

    def outlet(tensor: gs.Tensor) -> str | None:
        copies = (outlet(node.outputs[0]) for node in tensor.outputs if node.op == "Identity")
        return tensor.name if tensor.name in given else next(filter(None, copies), None)

    names = [name for tensor in tensors if (name := outlet(tensor))]
    return names if len(names) == len(tensors) == 4 else []
