"""Finding subgraphs from patterns that read like their mathematics.

    x = tensor("x")
    centred = x - op("ReduceMean", x)
    variance = op("ReduceMean", centred**2 | centred * centred)

`|` offers alternatives. Commutative operators match in either order. Nodes that pass a value on unchanged
(`Identity`, casts between floats, idle `Dropout`) may stand anywhere. A name stands for one tensor throughout a
match. A match costs the same whatever the graph's size, since it only follows a pattern's own edges.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.model import Model, all_graphs
from trt_pipeline.graph.walk import descendants

_COMMUTATIVE = ("Add", "And", "Max", "Min", "Mul", "Or")
_FLOATS = ("bfloat16", "float16", "float32", "float64")


def _binary(kind: str, swap: bool = False) -> Callable[[Pattern, Pattern | float], Pattern]:
    return lambda self, other: op(kind, other, self) if swap else op(kind, self, other)


@dataclass(frozen=True, eq=False)
class Pattern:
    """Matches the output of an `op` node, any of `options`, a constant, or else any tensor."""

    name: str | None = None
    op: str | None = None
    inputs: tuple[Pattern, ...] = ()
    options: tuple[Pattern, ...] = ()
    #: Matches a constant of one element, and only this number unless it is NaN.
    number: float | None = None

    __add__, __radd__ = _binary("Add"), _binary("Add", swap=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swap=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swap=True)
    __pow__ = _binary("Pow")

    def __neg__(self) -> Pattern:
        return op("Neg", self)

    def __or__(self, other: Pattern) -> Pattern:
        return Pattern(options=(self, other))

    def then_maybe(self, step: Callable[[Pattern], Pattern]) -> Pattern:
        """This, with or without a further step. The longer match is tried first."""
        return step(self) | self

    def noted(self, name: str) -> Pattern:
        """This, with each tensor that it matches listed under `name` in `Match.noted`."""
        return Pattern(name, options=(self,))


def tensor(name: str) -> Pattern:
    return Pattern(name)


def scalar(name: str | None = None) -> Pattern:
    """Any constant of one element."""
    return Pattern(name, number=np.nan)


def op(kind: str, *inputs: Pattern | float) -> Pattern:
    """A standard node whose first inputs match `inputs`. Any further ones, such as axes, are left to the rule."""
    operands = tuple(item if isinstance(item, Pattern) else Pattern(number=item) for item in inputs)
    return Pattern(op=kind, inputs=operands)


@dataclass(frozen=True)
class Match:
    #: From the result backwards. A node that is reached twice is listed twice.
    nodes: tuple[gs.Node, ...] = ()
    bound: Mapping[str, gs.Tensor] = field(default_factory=dict)
    notes: tuple[tuple[str, gs.Tensor], ...] = ()

    def __getitem__(self, name: str) -> gs.Tensor:
        return self.bound[name]

    def noted(self, name: str) -> list[gs.Tensor]:
        return [tensor for key, tensor in self.notes if key == name]


@dataclass
class NearMiss:
    """The furthest that a failed match got, and what stopped it."""

    partial: Match = field(default_factory=Match)
    reason: str = ""


class Matcher:
    """Matches patterns in a model, subgraphs included. Find all the matches before rewriting any."""

    def __init__(self, model: Model, facts: Facts) -> None:
        self.facts = facts
        graphs = list(all_graphs(model.graph))
        self._homes = {id(node): graph for graph in graphs for node in graph.nodes}
        self._outputs = {id(tensor) for graph in graphs for tensor in graph.outputs}

    def home(self, node: gs.Node) -> gs.Graph:
        return self._homes[id(node)]

    def matches(self, pattern: Pattern, result: gs.Tensor, miss: NearMiss | None = None) -> Iterator[Match]:
        """Every way in which `pattern` computes `result`. Ask `obstacle` before replacing one."""
        return self._match(pattern, result, Match(), miss or NearMiss())

    def first(self, pattern: Pattern, result: gs.Tensor) -> Match | None:
        return next(self.matches(pattern, result), None)

    def obstacle(self, nodes: Iterable[gs.Node], result: gs.Tensor) -> str | None:
        """Why `nodes` would still be needed once something else computes `result`.

        A `Shape` node is no obstacle, since it needs no data. `shape_readers` lists those.
        """
        inside = {id(node): node for node in nodes}
        home = self.home(result.inputs[0])
        for inner in _inner_tensors(inside.values(), result):
            if id(inner) in self._outputs:
                return f'its inner tensor "{inner.name}" is an output of the graph'
            for reader in inner.outputs:
                if self.home(reader) is not home or self.home(inner.inputs[0]) is not home:
                    return f'its inner tensor "{inner.name}" is captured by a subgraph, in "{reader.name}"'
                if id(reader) not in inside and reader.op != "Shape":
                    return f'its inner tensor "{inner.name}" is also used by {describe(reader)}'
        return None

    def is_needed(self, tensor: gs.Tensor) -> bool:
        return bool(tensor.outputs) or id(tensor) in self._outputs

    def shape_readers(self, nodes: Iterable[gs.Node], result: gs.Tensor) -> list[gs.Node]:
        inner = _inner_tensors({id(node): node for node in nodes}.values(), result)
        return [reader for tensor in inner for reader in tensor.outputs if reader.op == "Shape"]

    def readers(self, source: gs.Tensor) -> list[gs.Node]:
        """The nodes that use the tensor's data, beyond any that only pass it on."""
        return [
            node for node in descendants([source], self.passes_on) if node.op != "Shape" and not self.passes_on(node)
        ]

    def passes_on(self, node: gs.Node) -> bool:
        if node.domain:
            return False
        if node.op in ("Cast", "CastLike"):
            return all(str(self.facts[end].dtype) in _FLOATS for end in (node.inputs[0], node.outputs[0]))
        if node.op == "Dropout":
            return len(node.inputs) < 3 or not node.inputs[2].name or self.facts.scalar(node.inputs[2]) == 0
        return bool(node.op == "Identity")

    def upstream(self, result: gs.Tensor) -> tuple[gs.Tensor, tuple[gs.Node, ...]]:
        """The tensor whose value `result` has, and the nodes that pass it on."""
        between = []
        while (node := producer(result)) is not None and node.outputs[0] is result and self.passes_on(node):
            between.append(node)
            result = node.inputs[0]
        return result, tuple(between)

    def route(self, source: gs.Tensor, reader: gs.Node) -> list[gs.Node]:
        """The nodes that pass `source` on to one of its `readers`."""
        routes = (self.upstream(operand) for operand in reader.inputs)
        return [node for start, between in routes if start is source for node in between]

    def origin(self, result: gs.Tensor) -> gs.Tensor:
        """The earliest tensor with exactly this value, so not one from before a cast that rounds."""
        for node in self.upstream(result)[1]:
            before, after = (self.facts[end].dtype for end in (node.inputs[0], result))
            if before != after and before.itemsize >= after.itemsize:
                break
            result = node.inputs[0]
        return result

    def _match(self, pattern: Pattern, result: gs.Tensor, state: Match, miss: NearMiss) -> Iterator[Match]:
        if pattern.options:
            if pattern.name:
                notes = (*state.notes, (pattern.name, self.upstream(result)[0]))
                state = Match(state.nodes, state.bound, notes)
            for option in pattern.options:
                yield from self._match(option, result, state, miss)
        elif pattern.op is None:
            yield from self._match_leaf(pattern, result, state, miss)
        else:
            source, between = self.upstream(result)
            node = producer(source)
            if node is None or node.op != pattern.op or node.domain or len(node.inputs) < len(pattern.inputs):
                found = describe(node) if node else f'"{source.name}"'
                _note_miss(miss, state, f"takes {found} where {pattern.op} would be")
                return
            state = Match((*state.nodes, *between, node), state.bound, state.notes)
            if node.op not in _COMMUTATIVE:
                yield from self._match_all(pattern.inputs, node.inputs, state, miss)
            elif len(node.inputs) == 2:
                yield from self._match_all(pattern.inputs, list(node.inputs), state, miss)
                yield from self._match_all(pattern.inputs, list(node.inputs)[::-1], state, miss)

    def _match_all(
        self, patterns: Sequence[Pattern], results: Sequence[gs.Tensor], state: Match, miss: NearMiss
    ) -> Iterator[Match]:
        if not patterns:
            yield state
            return
        for extended in self._match(patterns[0], results[0], state, miss):
            yield from self._match_all(patterns[1:], results[1:], extended, miss)

    def _match_leaf(self, pattern: Pattern, result: gs.Tensor, state: Match, miss: NearMiss) -> Iterator[Match]:
        if pattern.number is not None:
            value = self.facts.scalar(result)
            if value is None or not (np.isnan(pattern.number) or value == pattern.number):
                found = f'"{result.name}"' if value is None else f"{value:g}"
                wanted = "a constant" if np.isnan(pattern.number) else f"{pattern.number:g}"
                _note_miss(miss, state, f"takes {found} where {wanted} would be", leaf=True)
                return
        source = self.origin(result)
        if pattern.name is None or state.bound.get(pattern.name) is source:
            yield state
        elif pattern.name in state.bound:
            _note_miss(miss, state, f'takes "{source.name}" where "{state[pattern.name].name}" would be')
        else:
            yield Match(state.nodes, {**state.bound, pattern.name: source}, state.notes)


def describe(node: gs.Node) -> str:
    return f'{node.op} "{node.name}"'


def _note_miss(miss: NearMiss, state: Match, problem: str, leaf: bool = False) -> None:
    """Of two misses that got equally far, a wrong number says more than a wrong operator."""
    if state.nodes and len(state.nodes) + leaf > len(miss.partial.nodes):
        miss.partial, miss.reason = state, f"it {problem}"


def _inner_tensors(nodes: Iterable[gs.Node], result: gs.Tensor) -> list[gs.Tensor]:
    return [tensor for node in nodes for tensor in node.outputs if tensor is not result and tensor.name]
