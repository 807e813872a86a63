"""Choosing one route through every node, so that all agree on where each tensor holds the batch.

At a batch of one, a reshape from `[L,1,E]` to `[L,H,D]` may have folded the batch with L or with H. Only the
nodes after it can tell, so every possibility is kept until they have ruled on it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.graph.model import Model
from trt_pipeline.shapes import format_shape
from trt_pipeline.surgery.batching.lanes import RAGGED, ProbedNode, operands
from trt_pipeline.surgery.batching.probe import Trace
from trt_pipeline.surgery.batching.routes import Place, Route, find_routes

Routes = dict[str, list[Route]]


class Stuck(InputError):
    """The batch cannot be freed, because of the node that the message names."""

    def __init__(self, node: gs.Node, why: str) -> None:
        super().__init__(f'node "{node.name}" ({node.op}) {why}')


def place_batch(model: Model, probe: Trace) -> dict[str, Route]:
    """The route through each node that the batch reaches, by node name."""
    nodes = {n.name: n for n in model.graph.nodes if any(t.name in probe.batched for t in n.outputs)}
    results = {tensor.name for tensor in model.graph.outputs}
    possible = {name: {Place(axis)} for name, axis in probe.axes.items()}
    routes: Routes = {}
    touching = defaultdict(list)
    for name, node in nodes.items():
        found = find_routes(ProbedNode(node, probe, model.opset), possible)
        if not found:
            raise Stuck(node, _why_blocked(node, probe, possible))
        given = [tensor.name for tensor in node.outputs if tensor.name in results]
        routes[name] = [route for route in found if all(route.places[out].outer == 1 for out in given)]
        if not routes[name]:
            raise Stuck(node, f"would interleave the samples in output {quoted(given)}.")
        for tensor in filter(None, (tensor.name for tensor in node.outputs)):
            possible[tensor] = {route.places[tensor] for route in routes[name]}
        for tensor in routes[name][0].places:
            touching[tensor].append(name)

    conflict = _narrow(routes, touching, list(nodes))
    for name in nodes:
        while conflict is None and len(routes[name]) > 1:
            trial = routes | {name: routes[name][:1]}
            if _narrow(trial, touching, [name]) is None:
                routes = trial
            else:
                routes[name] = routes[name][1:]
                conflict = _narrow(routes, touching, [name])
    if conflict is not None:
        raise Stuck(nodes[conflict], "needs the batch on another axis than the nodes beside it do.")
    return {name: chosen for name, (chosen,) in routes.items()}


def tensor_places(probe: Trace, routes: Iterable[Route]) -> dict[str, Place]:
    places = {name: Place(axis) for name, axis in probe.axes.items()}
    for route in routes:
        places.update(route.places)
    return places


def _narrow(routes: Routes, touching: Mapping[str, Sequence[str]], changed: list[str]) -> str | None:
    """Drop the routes that a neighbour cannot continue. Returns a node that is left with none."""
    while changed:
        name = changed.pop()
        for tensor in routes[name][0].places:
            offered = {route.places[tensor] for route in routes[name]}
            for other in touching[tensor]:
                kept = [route for route in routes[other] if route.places[tensor] in offered]
                if not kept:
                    return other
                if len(kept) < len(routes[other]):
                    routes[other] = kept
                    changed.append(other)
    return None


def _why_blocked(node: gs.Node, probe: Trace, possible: Mapping[str, set[Place]]) -> str:
    if node.op == "NonMaxSuppression":
        return "gives one list for the whole batch. Put replace_nms first."
    if node.op in RAGGED:
        return "gives a result whose size depends on each sample's values."
    held = [
        f'axis {min(possible[tensor.name]).axis} of "{tensor.name}" {format_shape(probe.shape(tensor))}'
        for tensor in operands(node)
        if tensor.name in possible
    ]
    what = "drops the batch axis or mixes the samples" if probe.batch == 1 else "does not treat all samples alike"
    return f"{what}. The batch reaches it on {' and '.join(held[:3])}."
