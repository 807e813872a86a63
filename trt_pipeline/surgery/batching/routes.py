"""The ways in which the batch can pass through one node."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.shapes import Array
from trt_pipeline.surgery.batching.lanes import Lane, ProbedNode, lanes, operands
from trt_pipeline.surgery.batching.probe import Trace

RESHAPING = ("Reshape", "Flatten")


class Place(NamedTuple):
    """Where a tensor holds the batch. `axis` is read as `[outer, batch, inner]`, flattened.

    Windows or heads folded into the batch are `inner`, and a sequence folded before it is `outer`.
    """

    axis: int
    outer: int = 1


@dataclass(frozen=True)
class Route:
    #: A place for each of the node's batched inputs and outputs, by name.
    places: Mapping[str, Place]
    lane: Lane | None = None
    outer: int = 1


def find_routes(probed: ProbedNode, possible: Mapping[str, set[Place]]) -> list[Route]:
    """The routes from any of the `possible` places of the node's inputs, likeliest first."""
    node, probe = probed.node, probed.probe
    if any(tensor.name not in probe.shapes for tensor in node.outputs if tensor.name):
        return []  # a sequence
    if node.op in RESHAPING and not node.domain:
        if any(tensor.name in probe.batched for tensor in node.inputs[1:]):
            return []
        routes = [route for place in sorted(possible[node.inputs[0].name]) for route in _reshaped(probed, place)]
    else:
        routes = [route for lane in lanes(probed) for route in _along(probed, lane, possible)]

    def oddness(route: Route) -> tuple[bool, bool, int]:
        result = next(tensor for tensor in node.outputs if tensor.name)
        axis, outer = route.places[result.name]
        return probe.shape(result)[axis] != probe.batch, outer > 1, axis

    return sorted(routes, key=oddness)


def lane_size(probed: ProbedNode, lane: Lane) -> int:
    tensor, axis = next(pair for pair in zip(probed.node.outputs, lane.outputs, strict=False) if pair[0].name)
    return probed.probe.shape(tensor)[axis]


def lane_inputs(node: gs.Node, lane: Lane) -> list[tuple[gs.Tensor, int | None]]:
    tensors = operands(node)
    return list(zip(tensors, [*lane.inputs, *[None] * len(tensors)], strict=False))


def one_sample(values: Array, place: Place, batch: int, sample: int = 0) -> Array:
    """What `values` holds for one sample of `batch`."""
    head, tail = values.shape[: place.axis], values.shape[place.axis + 1 :]
    size = values.shape[place.axis] // batch
    parts = values.reshape(*head, place.outer, batch, size // place.outer, *tail)
    chosen: Array = parts.take(sample, place.axis + 1)
    return chosen.reshape(*head, size, *tail)


def sample_rows(probed: ProbedNode, lane: Lane) -> Array:
    """What turns positions into those within a sample, as a modulus. Other coordinates are left as they are."""
    data, positions = (probed.probe.shape(tensor) for tensor in probed.node.inputs[:2])
    assert lane.inputs[0] is not None and lane.coordinate is not None
    first = lane.inputs[0] - lane.coordinate
    sizes = np.array(data[first : first + (1 if probed.node.op == "Gather" else positions[-1])])
    sizes[lane.coordinate] //= probed.probe.batch
    return sizes


def _reshaped(probed: ProbedNode, place: Place) -> Iterator[Route]:
    """A reshape keeps the order of elements, so as many of them lie outside the batch after it as before."""
    source, result = probed.node.inputs[0], probed.node.outputs[0]
    old, new = ([max(size, 1) for size in probed.probe.shape(tensor)] for tensor in (source, result))
    outside = math.prod(old[: place.axis]) * place.outer
    for axis, size in enumerate(new):
        outer, remainder = divmod(outside, math.prod(new[:axis]))
        if not remainder and size % (outer * probed.probe.batch) == 0:
            yield Route({source.name: place, result.name: Place(axis, outer)})


def _along(probed: ProbedNode, lane: Lane, possible: Mapping[str, set[Place]]) -> Iterator[Route]:
    node, probe = probed.node, probed.probe
    inputs = [(tensor, axis) for tensor, axis in lane_inputs(node, lane) if tensor.name]
    outputs = [pair for pair in zip(node.outputs, lane.outputs, strict=False) if pair[0].name]
    if any(axis is None and tensor.name in probe.batched for tensor, axis in inputs):
        return
    carried = [(tensor, axis) for tensor, axis in inputs if axis is not None]
    if any(axis >= len(probe.shape(tensor)) for tensor, axis in carried + outputs):
        return
    size = lane_size(probed, lane)
    sizes = [probe.shape(tensor)[axis] for tensor, axis in carried + outputs]
    if lane.coordinate is not None:
        outers = {1} if all(own % probe.batch == 0 for own in sizes) else set()
    elif set(sizes) - ({size, 1} if lane.broadcasts or node.op == "Attention" else {size}):
        return
    else:
        full = [(t, axis) for t, axis in carried if t.name in probe.batched and probe.shape(t)[axis] == size]
        outers = {place.outer for t, axis in full for place in possible[t.name] if place.axis == axis}
        if not full and probe.batch == 1:  # the one sample is broadcast, and either order of copies will do
            outers = {1, max(size, 1)}

    for outer in sorted(outers):
        places = {tensor.name: Place(axis, outer) for tensor, axis in outputs}
        for tensor, axis in carried:
            place = Place(axis, outer if probe.shape(tensor)[axis] > 1 else 1)
            if tensor.name in probe.batched:
                fits = place in possible[tensor.name] and places.setdefault(tensor.name, place) == place
            else:
                fits = _same_for_all_samples(probed, lane, tensor, place)
            if not fits:
                break
        else:
            yield Route(places, lane, outer)


def _same_for_all_samples(probed: ProbedNode, lane: Lane, tensor: gs.Tensor, place: Place) -> bool:
    """Whether a shared operand that was exported with a slice for each sample only repeats itself."""
    probe: Trace = probed.probe
    values = probe.value(tensor)
    if probe.batch == 1 or probe.shape(tensor)[place.axis] == 1:
        return True
    if values is None:
        return False
    if lane.coordinate is not None and tensor is probed.node.inputs[1]:
        if not _points_into_own_sample(probed, lane, values, place):
            return False
        values = values % sample_rows(probed, lane)
    first, *rest = (one_sample(values, place, probe.batch, sample) for sample in range(probe.batch))
    return all(np.array_equal(first, other) for other in rest)


def _points_into_own_sample(probed: ProbedNode, lane: Lane, positions: Array, place: Place) -> bool:
    assert lane.coordinate is not None
    batch, rows = probed.probe.batch, sample_rows(probed, lane)[lane.coordinate]
    along = positions if probed.node.op == "Gather" else positions[..., lane.coordinate]
    owners = along % (rows * batch) // rows
    return all((one_sample(owners, place, batch, sample) == sample).all() for sample in range(batch))
