"""The value of a tensor that does not depend on the model's inputs."""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import constant_value, is_random, producer
from trt_pipeline.graph.model import Model, all_nodes, subgraphs
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.shapes import Array, Tensors


class Constants:
    """The tensors of a model that are stored, or computed from constants and fixed sizes."""

    def __init__(self, model: Model, facts: Facts) -> None:
        self._model, self._facts = model, facts
        self._varying: dict[str, bool] = {"": False}
        for node in all_nodes(model.graph):  # in order, which keeps the recursion shallow
            for tensor in node.outputs:
                self._varies(tensor)

    def value(self, tensor: gs.Tensor) -> Array | None:
        if (value := self._at_hand(tensor)) is not None or self._varies(tensor) or tensor.dtype is None:
            return value
        nodes: dict[int, gs.Node] = {}
        leaves: dict[str, Array] = {}
        pending = [tensor]
        while pending:
            current = pending.pop()
            if (value := self._at_hand(current)) is not None:
                leaves[current.name] = value
            elif (node := producer(current)) is not None and id(node) not in nodes:
                nodes[id(node)] = node
                pending.extend(source for source in node.inputs if source.name)
        return evaluate(list(nodes.values()), leaves, tensor, self._model)

    def _at_hand(self, tensor: gs.Tensor) -> Array | None:
        stored = constant_value(tensor)
        return self._facts.constant(tensor) if stored is None else stored

    def _varies(self, tensor: gs.Tensor) -> bool:
        if tensor.name not in self._varying:
            node = producer(tensor)
            opaque = node is not None and (node.domain or subgraphs(node) or is_random(node))
            self._varying[tensor.name] = self._at_hand(tensor) is None and (
                node is None or bool(opaque) or any(map(self._varies, node.inputs))
            )
        return self._varying[tensor.name]


def evaluate(nodes: list[gs.Node], given: Tensors, result: gs.Tensor, model: Model) -> Array | None:
    """What ONNX Runtime computes for `result` with copies of `nodes`, in any order, or `None` if it cannot."""
    copies: dict[str, gs.Tensor] = {name: gs.Constant(name, values) for name, values in given.items()}

    def copy(tensor: gs.Tensor) -> gs.Tensor:
        return copies.setdefault(tensor.name, gs.Variable(tensor.name, tensor.dtype))

    part = [
        gs.Node(node.op, node.name, dict(node.attrs), [*map(copy, node.inputs)], [*map(copy, node.outputs)])
        for node in nodes
    ]
    try:
        session = Session(Model(gs.Graph(part, [], [copy(result)]), model.header), threads=1, literal=True)
        return session.run({})[result.name]
    except OracleError:
        return None
