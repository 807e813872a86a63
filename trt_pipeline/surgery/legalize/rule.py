"""What a rule is, and what it may ask about the node that it rewrites."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import operand
from trt_pipeline.graph.sizes import Dims
from trt_pipeline.oracle.constants import Constants
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.editing import Declined, rewire

#: No rule adds a constant or an intermediate tensor with more elements than this.
MAX_ELEMENTS = 1 << 28


@dataclass(frozen=True)
class Site:
    """A refused node. What is asked of it and not known raises `Declined`."""

    node: gs.Node
    g: Builder
    facts: Facts
    constants: Constants

    def at(self, node: gs.Node) -> Site:
        """The same questions about another node of the graph."""
        return Site(node, self.g, self.facts, self.constants)

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attrs.get(name, default)

    def optional(self, position: int) -> Value | None:
        tensor = operand(self.node, position)
        return None if tensor is None else self.g.wrap(tensor)

    def input(self, position: int) -> Value:
        tensor = self.node.inputs[position]
        if tensor.dtype is None:
            raise Declined(f'the type of "{tensor.name}" cannot be inferred')
        return self.g.wrap(tensor)

    def known(self, x: Value) -> Array | None:
        """The value, if it does not depend on the model's inputs."""
        return self.constants.value(x.tensor)

    def folded(self, x: Value) -> Value:
        """`x` as a stored constant, if it is known."""
        values = self.known(x)
        return x if values is None else self.g.constant(values)

    def constant(self, position: int) -> Array:
        tensor = self.node.inputs[position]
        if (value := self.known(self.g.wrap(tensor))) is None:
            raise Declined(f'"{tensor.name}" is not a constant')
        return value

    def shape(self, x: Value) -> Dims:
        if (shape := self.facts[x.tensor].shape) is None:
            raise Declined(f'the rank of "{x.tensor.name}" cannot be inferred')
        return shape

    def rank(self, x: Value) -> int:
        return len(self.shape(x))

    def size(self, x: Value, axis: int) -> int:
        if not isinstance(size := self.shape(x)[axis], int):
            raise Declined(f'axis {axis} of "{x.tensor.name}" has no fixed size, which set_input_shapes can give it')
        return size

    def is_read(self, position: int) -> bool:
        """Whether anything needs this output of the node."""
        if position >= len(self.node.outputs) or not (tensor := self.node.outputs[position]).name:
            return False
        return bool(tensor.outputs) or any(tensor is result for result in self.g.graph.outputs)

    def replace(self, *values: Value | None) -> None:
        """Give each of the node's outputs a new source. `None` is for one that nothing reads."""
        for tensor, value in list(zip(self.node.outputs, values, strict=False)):
            if tensor.name and value is not None:
                tensor.dtype = value.dtype if tensor.dtype is None else tensor.dtype
                self.g.replace(tensor, value)
                if isinstance(value.tensor, gs.Constant):  # the parser wants some weights as they are stored
                    rewire(tensor, value.tensor)


@dataclass(frozen=True)
class Rule:
    #: The operators that it is for. With none, it is offered every refused node.
    ops: tuple[str, ...]
    #: Calls `Site.replace`, or raises `Declined` before it has changed anything.
    rewrite: Callable[[Site], None]
    description: str
    #: What the user pays for it, if it is not free.
    cost: str = ""
    #: Whether quantised values may round to another level than they did.
    requantises: bool = False
    #: Those of its operators. `None` is the standard one.
    domains: tuple[str | None, ...] = (None,)
    #: It gives a better graph from this opset on, so the model is raised to that if it can be.
    best_opset: int = 0
    #: Whether it is also for nodes that are not known to be refused.
    eager: bool = False

    def is_for(self, node: gs.Node) -> bool:
        return not self.ops or (node.op in self.ops and node.domain in self.domains)


def require_small(elements: int, what: str) -> None:
    if elements > MAX_ELEMENTS:
        raise Declined(f"{what} would have {elements:,} elements, and the limit is {MAX_ELEMENTS:,}")
