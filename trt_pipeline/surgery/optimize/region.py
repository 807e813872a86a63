"""Moving a cut up the graph: the nodes that it can pass, and copies of them that compute only some rows."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph import sizes
from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.small_values import RESHAPES
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.layout import Layout
from trt_pipeline.surgery.optimize.cuts import Cut
from trt_pipeline.surgery.optimize.places import Places, RowPlace, input_places
from trt_pipeline.surgery.optimize.rule import Survey, is_quantised


@dataclass(frozen=True)
class Member:
    node: gs.Node
    #: Of the rows in its output, and in its inputs.
    place: RowPlace
    inputs: Places


@dataclass(frozen=True)
class Region:
    """Nodes that work row by row, and whose results nothing needs but the cuts."""

    survey: Survey
    #: In the graph's order. The last computes the tensor that is cut.
    members: tuple[Member, ...]

    def find(self, *ops: str) -> list[Member]:
        return [member for member in self.members if member.node.op in ops]

    def computed_operands(self) -> list[gs.Tensor]:
        """What would have to be cut instead while the engine runs."""
        return [tensor for tensor, place in self._operands() if place and self.survey.weight(tensor) is None]

    def compute(self, rows: Sequence[int]) -> Value:
        """These rows of the tensor that is cut, from copies of the members."""
        made: dict[tuple[str, RowPlace | None], Value] = {}
        for member in self.members:
            node, layout = member.node, self._layout(member.node)
            for tensor, place in zip(node.inputs, member.inputs, strict=True):
                if (tensor.name, place) not in made:
                    whole = layout.value(tensor)
                    made[tensor.name, place] = take(self.survey, layout, whole, place, rows) if place else whole
            operands = [made[tensor.name, place] for tensor, place in zip(node.inputs, member.inputs, strict=True)]
            result = made[node.outputs[0].name, member.place] = self._copy(layout, member, operands, len(rows))
        return result

    def replace(self, parts: Sequence[tuple[Cut, Value]]) -> None:
        """Give each cut its new value, and leave nothing that needs the members."""
        for cut, part in parts:
            part.builder.replace(cut.result, part.builder.squeeze(part, cut.axis) if cut.drops_axis else part)
        for node in (member.node for member in self.members):
            for reader in [reader for reader in node.outputs[0].outputs if reader.op == "Shape"]:
                layout = self._layout(node)
                # Otherwise the old nodes stay. TensorRT works out their shapes without running them.
                with suppress(Declined):
                    dims = self.survey.facts[reader.outputs[0]].items
                    if dims is not None and self.survey.position(reader) is not None:
                        layout.g.replace(reader.outputs[0], layout.sizes(dims))

    def _operands(self) -> Iterator[tuple[gs.Tensor, RowPlace | None]]:
        inside = {member.node.outputs[0].name for member in self.members}
        for member in self.members:
            pairs = zip(member.node.inputs, member.inputs, strict=True)
            yield from ((tensor, place) for tensor, place in pairs if tensor.name and tensor.name not in inside)

    def _layout(self, node: gs.Node) -> Layout:
        """Sizes are read only from tensors that come before `node`, which so cannot depend on it."""
        position = self.survey.position
        limit = position(node) or 0
        writers = ((tensor, self.survey.writer(tensor)) for tensor, _ in self._operands())
        return self.survey.layout(node, [tensor for tensor, each in writers if each and (position(each) or 0) < limit])

    def _copy(self, layout: Layout, member: Member, operands: list[Value], count: int) -> Value:
        node, place = member.node, member.place
        if node.op in RESHAPES and node.op != "Identity":
            dims = list(self.survey.shape(node.outputs[0]))
            dims[place.axis] = sizes.product([sizes.quotient(dims[place.axis], place.length), count])
            return layout.reshape(operands[0], dims)
        dtype = self.survey.facts[node.outputs[0]].dtype
        return layout.g.node(node.op, operands, [dtype], node.domain, **node.attrs)[0]


def grow_region(survey: Survey, cuts: Sequence[Cut], admits: Callable[[gs.Node], bool]) -> Region:
    """As far back from the tensor that `cuts` read as `admits` allows."""
    source, axis = cuts[0].source, cuts[0].axis
    at_an_end = {row for cut in cuts for row in cut.rows} <= {0, -1}
    start = RowPlace(axis, survey.shape(source)[axis], at_an_end=at_an_end)
    wanted: dict[str, set[RowPlace | None]] = defaultdict(set, {source.name: {start}})
    inside = {id(reader) for reader in source.outputs}
    members: list[Member] = []
    # Last first, so that all of a node's readers have been decided before it.
    pending: list[int] = []
    seen: set[int] = set()

    def visit(tensor: gs.Tensor) -> None:
        node = survey.writer(tensor) if survey.weight(tensor) is None else None
        if node is not None and (position := survey.position(node)) is not None and position not in seen:
            seen.add(position)
            heapq.heappush(pending, -position)

    visit(source)
    while pending:
        node = survey.nodes[-heapq.heappop(pending)]
        readers, places = survey.readers(node.outputs[0]), wanted[node.outputs[0].name]
        if readers is None or any(id(reader) not in inside for reader in readers) or len(places) != 1:
            continue
        [place] = places
        if place is None or is_quantised(node) or not admits(node):
            continue
        if (inputs := input_places(survey, node, place)) is not None:
            members.append(Member(node, place, inputs))
            inside.add(id(node))
            for tensor, input_place in zip(node.inputs, inputs, strict=True):
                wanted[tensor.name].add(input_place)
                visit(tensor)
    return Region(survey, tuple(reversed(members)))


def take(survey: Survey, layout: Layout, x: Value, place: RowPlace, rows: Sequence[int]) -> Value:
    g, size = layout.g, layout.shape(x)[place.axis]
    indices = np.array(rows)
    if isinstance(size, int) and isinstance(place.length, int) and isinstance(place.step, int):
        indices = np.arange(size).reshape(-1, place.length, place.step)[:, indices].ravel()
    elif size != place.length:
        raise Declined(f'"{x.tensor.name}" has the rows merged with a dynamic axis')
    if (values := survey.weight(x.tensor)) is not None:
        return g.constant(values.take(indices, place.axis))
    if isinstance(size, int) and (np.diff(indices) == 1).all():
        return x[(*[slice(None)] * place.axis, slice(indices[0], indices[-1] + 1))]
    return g.op("Gather", x, g.ints(indices.tolist()), axis=place.axis)
