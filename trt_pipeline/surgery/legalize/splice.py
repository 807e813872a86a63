"""Copying a graph's nodes into another graph."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value


def splice(g: Builder, body: gs.Graph, arguments: Sequence[Value], *, own_constants: bool = False) -> list[Value]:
    """Add a copy of `body` that reads `arguments` for its inputs, and return its outputs.

    Tensors that it captures are shared. `own_constants` is for a body from another model, whose names may clash.
    """
    copies = {id(tensor): value.tensor for tensor, value in zip(body.inputs, arguments, strict=True)}

    def read(tensor: gs.Tensor) -> gs.Tensor:
        if own_constants and isinstance(tensor, gs.Constant) and id(tensor) not in copies:
            copies[id(tensor)] = g.constant(tensor.values).tensor
        return copies.get(id(tensor), tensor)

    def define(tensor: gs.Variable) -> gs.Tensor:
        name = tensor.name and g.model.fresh_name(f"{g.scope}/{tensor.name}")
        copies[id(tensor)] = gs.Variable(name, tensor.dtype, type=tensor.type)
        return copies[id(tensor)]

    def copy_graph(graph: gs.Graph) -> gs.Graph:
        inputs = [*map(define, graph.inputs)]
        return gs.Graph([*map(copy_node, graph.nodes)], inputs, [*map(read, graph.outputs)], name=graph.name)

    def copy_node(node: gs.Node) -> gs.Node:
        attrs = {key: copy_graph(value) if isinstance(value, gs.Graph) else value for key, value in node.attrs.items()}
        name = g.model.fresh_name(f"{g.scope}/{node.op}")
        return gs.Node(node.op, name, attrs, [*map(read, node.inputs)], [*map(define, node.outputs)], node.domain)

    g.graph.nodes.extend([*map(copy_node, body.nodes)])
    return [g.wrap(read(tensor)) for tensor in body.outputs]
