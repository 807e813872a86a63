"""Following values through a graph, into and out of its If and Loop bodies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import is_random
from trt_pipeline.graph.model import Model, all_nodes, subgraphs
from trt_pipeline.graph.walk import Through, reachable

#: These look at a tensor's shape or type, never at its values.
BLIND_OPS = frozenset({"EyeLike", "RandomNormalLike", "RandomUniformLike", "Shape", "Size"})


def reads(node: gs.Node) -> list[gs.Tensor]:
    """The tensors whose values reach the node. A body's outputs count as read by the node that owns it."""
    if node.op in BLIND_OPS:
        return []
    inputs = node.inputs[:1] if node.op == "CastLike" else node.inputs
    return [t for t in (*inputs, *(t for body in subgraphs(node) for t in body.outputs)) if t.name]


def writes(node: gs.Node) -> list[gs.Tensor]:
    return [t for t in (*node.outputs, *(t for body in subgraphs(node) for t in body.inputs)) if t.name]


def why_unrepeatable(model: Model) -> str:
    """Empty for a graph that draws no random numbers."""
    if not (node := next(filter(is_random, all_nodes(model.graph)), None)):
        return ""
    return (
        f'{node.op} "{node.name}" draws random numbers, which no other run or engine repeats. '
        "Export the model in evaluation mode, or with the noise as an input."
    )


class Flow:
    """An index of a model as it is now. Make a new one after editing the model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.nodes = list(all_nodes(model.graph))
        self.writer = {tensor.name: node for node in self.nodes for tensor in writes(node)}
        self.readers: dict[str, list[gs.Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in reads(node):
                self.readers[tensor.name].append(node)

    def find(self, *ops: str) -> list[gs.Node]:
        return [node for node in self.nodes if node.op in ops]

    def downstream(self, sources: Iterable[gs.Tensor], through: Through = lambda node: True) -> set[str]:
        """The names of `sources`, and of all that is computed from them by nodes that `through` accepts."""

        def results(name: str) -> list[str]:
            return [tensor.name for node in filter(through, self.readers[name]) for tensor in writes(node)]

        return set(reachable((tensor.name for tensor in sources), results, key=str))

    def upstream(self, results: Iterable[gs.Tensor], through: Through = lambda node: True) -> list[gs.Node]:
        """The nodes that compute `results`, as far back as `through` accepts them."""

        def writers(tensors: Iterable[gs.Tensor]) -> list[gs.Node]:
            return [node for tensor in tensors if (node := self.writer.get(tensor.name)) is not None and through(node)]

        return list(reachable(writers(results), lambda node: writers(reads(node))))
