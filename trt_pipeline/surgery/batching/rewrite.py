"""Editing the few operands that hold the batch size.

Shape arithmetic keeps computing what it did at the exported batch, however it was written. The real size is
put in only where such a result, or a constant, meets the samples.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import constant_value, shape_window
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.operators import INT32_MAX, INT64_MAX
from trt_pipeline.records.surgery import Rewrite
from trt_pipeline.surgery.batching.lanes import Lane, ProbedNode, removed_axes
from trt_pipeline.surgery.batching.probe import SHAPE_OPS, Trace
from trt_pipeline.surgery.batching.routes import (
    RESHAPING,
    Place,
    Route,
    lane_inputs,
    lane_size,
    one_sample,
    sample_rows,
)


@dataclass(frozen=True)
class _Editor:
    g: Builder
    probe: Trace
    #: The tensors that the node being edited reads, with where they hold the batch.
    nearby: Sequence[tuple[gs.Tensor, Place]]

    @cached_property
    def batch(self) -> Value:
        """The size at run time, as a vector of one. It is read close by, so that the graph can still be cut."""
        for tensor, (axis, _) in self.nearby:
            per_sample = self.probe.shape(tensor)[axis] // self.probe.batch
            if per_sample == 1:
                return self.g.size(self.g.wrap(tensor), axis)
            if per_sample and self.probe.static:
                return self.g.size(self.g.wrap(tensor), axis) / per_sample
        name, axis = next(iter(self.probe.axes.items()))
        return self.g.size(self.g.wrap(next(t for t in self.g.graph.inputs if t.name == name)), axis)

    def known(self, tensor: gs.Tensor) -> list[int] | None:
        """An operand's integers, if they are the same in every run."""
        values = self.probe.value(tensor) if self.probe.static else constant_value(tensor)
        return None if values is None else values.ravel().tolist()

    def edited(self, tensor: gs.Tensor, length: int, changes: Mapping[int, int | Value]) -> Value:
        """A vector with some of its entries replaced."""
        known, whole = self.known(tensor), self.g.wrap(tensor).astype(np.int64)
        entries = (changes[at] if at in changes else known[at] if known else whole[at : at + 1] for at in range(length))
        return self.g.dims(list(entries))

    def edit(self, node: gs.Node, position: int, changes: Mapping[int, int | Value]) -> None:
        tensor = node.inputs[position]
        edited = self.edited(tensor, self.probe.shape(tensor)[0], changes)
        node.inputs[position] = edited.astype(tensor.dtype or np.int64).tensor

    def times(self, count: int) -> Value:
        return self.batch if count == 1 else self.batch * count

    def on_axis(self, size: Value, axis: int, rank: int) -> Value:
        return self.g.dims([size if own == axis else 1 for own in range(rank)])


def free_batch(model: Model, probe: Trace, routes: Mapping[str, Route], places: Mapping[str, Place]) -> list[Rewrite]:
    g = Builder(model, "dynamic_batch")
    rewrote = []
    for node in list(model.graph.nodes):
        editor = _Editor(g, probe, [(tensor, places[tensor.name]) for tensor in node.inputs if tensor.name in places])
        if node.op in SHAPE_OPS and node.inputs[0].name in places:
            _report_exported_size(editor, node, places[node.inputs[0].name])
        elif route := routes.get(node.name):
            changes = list(_free_node(editor, ProbedNode(node, probe, model.opset), route))
            rewrote += [Rewrite(node=node.name, description=" and ".join(changes))] if changes else []
    model.tidy()
    return rewrote


def _report_exported_size(e: _Editor, node: gs.Node, place: Place) -> None:
    g, source = e.g, node.inputs[0]
    shape = e.probe.shape(source)
    if e.probe.static:
        value = g.ints(shape[shape_window(node)] if node.op == "Shape" else int(np.prod(shape)))
    elif node.op == "Size":
        value = g.op("Size", g.wrap(source), dtype=np.int64) / g.squeeze(e.batch, 0) * e.probe.batch
    else:
        sizes: list[Value | int] = [g.size(g.wrap(source), axis) for axis in range(len(shape))]
        folded = g.size(g.wrap(source), place.axis) / e.batch * e.probe.batch
        sizes[place.axis] = e.probe.batch if shape[place.axis] == e.probe.batch else folded
        value = g.dims(sizes[shape_window(node)])
    g.replace(node.outputs[0], value)


def _free_node(e: _Editor, probed: ProbedNode, route: Route) -> Iterator[str]:
    node = probed.node
    if route.lane is None:
        assert node.op in RESHAPING
        yield from _free_reshape(e, probed, *(route.places[t.name] for t in (node.inputs[0], node.outputs[0])))
        return
    yield from _free_sizes(e, probed, route.lane)
    lane, size = route.lane, lane_size(probed, route.lane)
    fitted = {}
    for position, (tensor, axis) in enumerate(lane_inputs(node, lane)[: len(node.inputs)]):
        if axis is None or not tensor.name:
            continue
        value, place, own = e.g.wrap(tensor), Place(axis, route.outer), e.probe.shape(tensor)[axis]
        if tensor.name not in e.probe.batched and not (own == 1 and lane.broadcasts):
            value = _repeat(e, value, place, single=own == 1, broadcasts=lane.broadcasts)
            yield f'repeated "{tensor.name}" for each sample'
        elif tensor.name in e.probe.batched and own != size and lane.coordinate is None:
            rows = e.g.arange(e.times(size)) / (size // route.outer)
            value = e.g.op("Gather", value, _modulo(rows, e.batch), axis=axis)
            yield f'spread "{tensor.name}" over the {size} slices of each sample'
        if position == 1 and lane.coordinate is not None:
            value = _point_into_own_sample(e, probed, lane, value)
            yield "made the indices point into their own sample"
        fitted[position] = value.tensor
    for position, tensor in fitted.items():
        if tensor is not node.inputs[position]:
            node.inputs[position] = tensor


def _free_reshape(e: _Editor, probed: ProbedNode, old: Place, new: Place) -> Iterator[str]:
    node, probe = probed.node, e.probe
    source, result = probe.shape(node.inputs[0]), probe.shape(node.outputs[0])
    if node.op == "Flatten":
        cut = node.attrs.get("axis", 1)
        if new.axis == int(old.axis >= (cut + len(source) if cut < 0 else cut)):
            return
        node.op, node.attrs = "Reshape", {}
        node.inputs.append(e.g.ints([-1, result[1]] if new.axis == 0 else [result[0], -1]).tensor)
        yield "made it keep the batch apart"
        return

    written = probe.operand(node, 1) or []
    copies = not node.attrs.get("allowzero", 0)
    stays = new.axis == old.axis and result[new.axis] == source[old.axis]
    changes: dict[int, int | Value] = {}
    if copies and old.axis != new.axis and written[old.axis : old.axis + 1] == [0]:
        changes[old.axis] = result[old.axis]
    if written[new.axis] == -1 or (copies and stays and written[new.axis] == 0):
        if not changes:
            return
    elif probe.static:
        changes = {**dict(enumerate(result)), new.axis: -1}
    elif -1 not in written:
        changes[new.axis] = -1
    elif result[new.axis] == probe.batch:
        changes[new.axis] = e.batch
    else:
        changes[new.axis] = e.g.wrap(node.inputs[1])[new.axis : new.axis + 1] / probe.batch * e.batch
    e.edit(node, 1, changes)
    if 0 not in result:
        node.attrs.pop("allowzero", None)
    yield f"freed axis {new.axis} of its shape"


def _free_sizes(e: _Editor, probed: ProbedNode, lane: Lane) -> Iterator[str]:
    """The operands that spell out a size along the lane."""
    node, probe, axis = probed.node, e.probe, lane.outputs[0]
    if node.domain:
        return
    if node.op == "Expand":
        target = probe.operand(node, 1) or []
        if (entry := axis - probed.output_rank + len(target)) >= 0 and target[entry] != 1:
            e.edit(node, 1, {entry: 1})
            yield f"freed axis {axis} of its shape"
    elif node.op == "Resize" and probe.operand(node, 3):
        axes = [own % probed.rank() for own in node.attrs.get("axes", range(probed.rank()))]
        if axis in axes:
            e.edit(node, 3, {axes.index(axis): e.g.size(e.g.wrap(node.inputs[0]), axis)})
            yield f"freed axis {axis} of its sizes"
    elif node.op == "Slice":
        count = len(probe.operand(node, 1) or ())
        axes = [own % probed.rank() for own in probe.operand(node, 3) or range(count)]
        if axis in axes:
            narrow = node.inputs[2].dtype == np.int32
            e.edit(node, 1, {axes.index(axis): 0})
            e.edit(node, 2, {axes.index(axis): INT32_MAX if narrow else INT64_MAX})
            yield f"made it take all of axis {axis}"
    elif node.op == "Squeeze" and not probe.operand(node, 1, "axes"):
        e.g.replace(node.outputs[0], e.g.squeeze(e.g.wrap(node.inputs[0]), *removed_axes(probed)))
        yield "named the axes to remove"


def _repeat(e: _Editor, value: Value, place: Place, *, single: bool, broadcasts: bool) -> Value:
    """An operand that all samples share, with a copy of it for each."""
    g, probe = e.g, e.probe
    shape = probe.shape(value.tensor)
    size = 1 if single else shape[place.axis] // probe.batch
    inner = 1 if single else size // place.outer
    if size != shape[place.axis]:
        if (fixed := constant_value(value.tensor)) is not None:
            value = g.constant(one_sample(fixed, place, probe.batch))
        else:
            first = one_sample(np.arange(shape[place.axis]), Place(0, place.outer), probe.batch)
            value = g.op("Gather", value, g.constant(first, np.int64), axis=place.axis)
    if size == 1:
        return value if broadcasts else g.expand(value, e.on_axis(e.batch, place.axis, len(shape)))
    if place.outer == 1:
        return g.op("Tile", value, e.on_axis(e.batch, place.axis, len(shape)))
    rows = g.arange(g.size(value, place.axis) * e.batch)
    return g.op("Gather", value, rows / e.times(inner) * inner + _modulo(rows, inner), axis=place.axis)


def _point_into_own_sample(e: _Editor, probed: ProbedNode, lane: Lane, positions: Value) -> Value:
    g, (data_axis, axis, *_) = e.g, lane.inputs
    assert data_axis is not None and axis is not None
    shape = e.probe.shape(probed.node.inputs[1])
    rows = g.size(g.wrap(probed.node.inputs[0]), data_axis)
    rows = rows / e.batch if probed.node.inputs[0].name in e.probe.batched else rows / e.probe.batch
    count = g.size(positions, axis)
    sample = g.reshape(g.arange(count) / (count / e.batch), [-1 if own == axis else 1 for own in range(len(shape))])
    positions = positions.astype(np.int64)
    moved = _modulo(positions + rows * e.probe.batch, rows) + sample * rows
    if probed.node.op == "Gather":
        return moved
    return g.where(g.constant(np.arange(len(sample_rows(probed, lane))) == lane.coordinate), moved, positions)


def _modulo(value: Value, divisor: Value | int) -> Value:
    """For values that are not negative."""
    return value - value / divisor * divisor
