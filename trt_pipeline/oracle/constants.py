"""The values of tensors that do not depend on the model's inputs: from `Facts` if it has them, else by ONNX Runtime."""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import constant_value, is_random, producer
from trt_pipeline.graph.model import Model, all_nodes, subgraphs
from trt_pipeline.graph.walk import ancestors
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
        nodes = list(filter(self._must_run, ancestors([tensor], self._must_run)))
        operands = (source for node in nodes for source in node.inputs)
        given = {source.name: value for source in operands if (value := self._at_hand(source)) is not None}
        return evaluate(nodes, given, [tensor], self._model).get(tensor.name)

    def _must_run(self, node: gs.Node) -> bool:
        return self._at_hand(node.outputs[0]) is None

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


def evaluate(nodes: list[gs.Node], given: Tensors, results: list[gs.Tensor], model: Model) -> dict[str, Array]:
    """What ONNX Runtime computes for `results` with copies of `nodes`, in any order. Empty if it cannot."""
    copies: dict[str, gs.Tensor] = {name: gs.Constant(name, values) for name, values in given.items()}

    def copy(tensor: gs.Tensor) -> gs.Tensor:
        stored = gs.Constant(tensor.name, tensor.values) if isinstance(tensor, gs.Constant) else None
        return copies.setdefault(tensor.name, stored or gs.Variable(tensor.name, tensor.dtype))

    part = [
        gs.Node(
            node.op, node.name, dict(node.attrs), [*map(copy, node.inputs)], [*map(copy, node.outputs)], node.domain
        )
        for node in nodes
    ]
    try:
        return Session(Model(gs.Graph(part, [], [*map(copy, results)]), model.header), threads=1, literal=True).run({})
    except OracleError:
        return {}
