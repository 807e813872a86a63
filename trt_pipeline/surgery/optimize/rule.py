"""What a rule is, and what it may ask about the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.lookups import producer, stored_weight
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.sizes import Dims
from trt_pipeline.records.engine import BackendName
from trt_pipeline.records.surgery import Refusal, Rewrite
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.attentions import find_attentions
from trt_pipeline.surgery.fusion.block import Attention
from trt_pipeline.surgery.fusion.layout import Layout
from trt_pipeline.surgery.fusion.norms import Norm, find_norms
from trt_pipeline.surgery.fusion.rewriting import prepare


class Survey:
    """The main graph as a rule finds it. What a rule replaces stays in the graph until the rule has finished."""

    def __init__(self, model: Model) -> None:
        self.model, self.matcher = model, prepare(model)
        self.facts = self.matcher.facts
        self.nodes: list[gs.Node] = list(model.graph.nodes)
        self._positions = {id(node): position for position, node in enumerate(self.nodes)}
        self._results = {tensor.name for tensor in model.graph.outputs}

    @cached_property
    def attentions(self) -> dict[str, Attention]:
        """The blocks that are spelled out, by the name of their softmax."""
        found = find_attentions(self.model, self.matcher, ops=("Softmax",))
        blocks = [block for block in found if isinstance(block, Attention)]
        return {block.anchor.name: block for block in blocks if self.position(block.anchor) is not None}

    @cached_property
    def norms(self) -> dict[str, Norm]:
        """By the name of their result."""
        return {norm.result.name: norm for norm in find_norms(self.model, self.matcher) if isinstance(norm, Norm)}

    def softmaxes(self) -> list[gs.Node]:
        return [block.anchor for block in self.attentions.values()]

    def position(self, node: gs.Node) -> int | None:
        """`None` for a node that is new, or in a subgraph."""
        return self._positions.get(id(node))

    def writer(self, tensor: gs.Tensor) -> gs.Node | None:
        """The node that computes `tensor`, if a rule may rewrite it."""
        node = producer(tensor)
        return None if node is None or self.position(node) is None else node

    def find(self, *ops: str) -> list[gs.Node]:
        return [node for node in self.nodes if node.op in ops and not node.domain]

    def readers(self, tensor: gs.Tensor) -> list[gs.Node] | None:
        """The nodes that use the tensor's data. `None` if it is also an output, or a subgraph captures it."""
        nodes = {id(node): node for node in tensor.outputs if node.op != "Shape"}
        if tensor.name in self._results or not nodes.keys() <= self._positions.keys():
            return None
        return list(nodes.values())

    def has_one_reader(self, tensor: gs.Tensor) -> bool:
        return len(tensor.outputs) == 1 and self.readers(tensor) is not None

    def shape(self, tensor: gs.Tensor) -> Dims:
        """Empty if the rank is not known."""
        return self.facts[tensor].shape or ()

    def weight(self, tensor: gs.Tensor) -> Array | None:
        """The value of a constant, but never one that is stored quantised."""
        stored = stored_weight(tensor)
        return self.facts.constant(tensor) if stored is None else stored

    def is_fp32(self, nodes: Iterable[gs.Node]) -> bool:
        """Weights can be worked out again only in FP32. In a narrower type that would round them."""
        return all(self.facts[node.outputs[0]].dtype == np.float32 for node in nodes)

    def layout(self, anchor: gs.Node, sources: Iterable[gs.Tensor] = ()) -> Layout:
        """Builds nodes named after `anchor`. Dynamic sizes are read from the inputs, or else from `sources`."""
        return Layout(Builder(self.model, anchor.name), self.facts, (*self.model.graph.inputs, *sources))


@dataclass(frozen=True)
class OptimizeRule:
    """A rule has the name of its file."""

    #: The places that are worth a try. Each is named by a node.
    find: Callable[[Survey], Iterable[gs.Node]]
    #: Rewrites one place and says what it did, or returns `None` if the place is not of the rule's kind. It may
    #: raise `Declined` until it has replaced a tensor.
    rewrite: Callable[[Survey, gs.Node], str | None]
    #: If not, the rule is left out for INT8 and FP8.
    suits_quantised: bool = True
    #: The one builder that it is for, if it might cost the other something.
    only_for: BackendName | None = None

    def suits(self, context: Context) -> bool:
        other_builder = self.only_for and context.backend and context.backend.name != self.only_for
        return not other_builder and (self.suits_quantised or not context.quantised)

    def apply(self, survey: Survey) -> Iterator[Rewrite | Refusal]:
        for node in self.find(survey):
            try:
                if description := self.rewrite(survey, node):
                    yield Rewrite(node=node.name, description=description)
            except Declined as refusal:
                yield Refusal(node=node.name, reason=str(refusal))


def is_quantised(node: gs.Node) -> bool:
    """TensorRT fuses a layer with its Q/DQ nodes only if nothing stands between them."""
    return any(source is not None and source.op == "DequantizeLinear" for source in map(producer, node.inputs))
