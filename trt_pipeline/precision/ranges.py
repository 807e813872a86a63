"""The range of every FP32 tensor on the samples.

The graph itself reduces each tensor to two numbers as soon as it is computed, so memory is that of one
ordinary run, however many tensors and samples there are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import length_hint

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.model import Model, all_nodes, subgraphs
from trt_pipeline.graph.proto import constants
from trt_pipeline.graph.weights import release_pages
from trt_pipeline.oracle.rounding import REARRANGING_OPS
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.operators import is_fp32
from trt_pipeline.progress import report
from trt_pipeline.shapes import Array, Tensors


@dataclass(frozen=True)
class Range:
    low: float = math.inf
    high: float = -math.inf

    @property
    def seen(self) -> bool:
        return self.low <= self.high

    @property
    def peak(self) -> float:
        """The largest finite magnitude that is known. Infinities are the same in every type."""
        return max((abs(end) for end in (self.low, self.high) if math.isfinite(end)), default=0.0)

    def times(self, factor: float) -> Range:
        return Range(self.low * factor, self.high * factor)


Ranges = dict[str, Range]
#: A scalar that holds one end of a tensor's range, by that tensor's name and `Min` or `Max`.
_Probes = dict[tuple[str, str], gs.Variable]
_NEUTRAL = {"Min": math.inf, "Max": -math.inf}


def measure_ranges(
    model: Model,
    batches: Iterable[Tensors],
    threads: int | None,
    on_outputs: Callable[[int, Tensors], None] = lambda batch, outputs: None,
) -> Ranges:
    """`on_outputs` is shown the graph's own outputs for each batch, which saves running it again for them."""
    probed = model.copy()
    probes = _probe_graph(probed, probed.graph)
    ends = {key: _NEUTRAL[key[1]] for key in probes}
    if probes:
        probed.graph.outputs += probes.values()
        session = Session(probed, threads=threads, literal=True)
        for batch, feeds in enumerate(batches):
            report("measuring ranges", batch, length_hint(batches))
            results = session.run(feeds)
            on_outputs(batch, {tensor.name: results[tensor.name] for tensor in model.graph.outputs})
            for key, probe in probes.items():
                ends[key] = float((np.fmin if key[1] == "Min" else np.fmax)(ends[key], results[probe.name]))

    ranges = {name: Range(ends[name, "Min"], ends[name, "Max"]) for name, _ in probes}
    ranges.update((tensor.name, range_of(tensor.values)) for tensor in constants(model) if is_fp32(tensor))
    for node in all_nodes(model.graph):
        if node.op in REARRANGING_OPS and node.inputs[0].name in ranges:
            ranges[node.outputs[0].name] = ranges[node.inputs[0].name]
    return ranges


def range_of(values: Array) -> Range:
    """The range of a constant's finite elements."""
    low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
    if not (np.isfinite(low) and np.isfinite(high)):
        finite = np.isfinite(values)
        low, high = values.min(initial=0, where=finite), values.max(initial=0, where=finite)
    release_pages(values)
    return Range(float(low), float(high))


def _probe_graph(model: Model, graph: gs.Graph) -> _Probes:
    g = Builder(model, "probe", gs.Graph())
    probes: _Probes = {}

    def probe(tensors: Iterable[gs.Tensor]) -> None:
        for tensor in filter(is_fp32, tensors):
            for end in _NEUTRAL:
                probes[tensor.name, end] = g.op(f"Reduce{end}", g.wrap(tensor), keepdims=0).tensor
                probes[tensor.name, end].shape = []

    probe(graph.inputs)
    for node in graph.nodes:
        g.graph.nodes.append(node)
        if node.op not in REARRANGING_OPS:
            probe(node.outputs)
        if node.op == "If":
            probes.update(_through_branches(model, node))
        elif node.op in ("Loop", "Scan"):
            probes.update(_through_iterations(model, node))
    graph.nodes = g.graph.nodes
    return probes


def _through_branches(model: Model, node: gs.Node) -> _Probes:
    """Each branch gives its own probes as further outputs, and neutral values for the other's."""
    branches = [(body, _probe_graph(model, body)) for body in subgraphs(node)]
    outer = {key: _scalar(model) for _, probes in branches for key in probes}
    for body, probes in branches:
        g = Builder(model, "probe", body)
        for key in outer:
            neutral = g.constant(_NEUTRAL[key[1]], np.float32)
            body.outputs.append(probes[key] if key in probes else g.op("Identity", neutral).tensor)
    node.outputs.extend(list(outer.values()))
    return outer


def _through_iterations(model: Model, node: gs.Node) -> _Probes:
    """Each probe becomes one more value carried from round to round, ahead of the body's own."""
    body = node.attrs["body"]
    g = Builder(model, "probe", body)
    first_input, first_output = (2, 1) if node.op == "Loop" else (0, 0)
    node.inputs.extend([gs.Variable.empty() for _ in range(first_input - len(node.inputs))])
    outer = {}
    for key, probe in _probe_graph(model, body).items():
        so_far, outer[key] = _scalar(model), _scalar(model)
        updated = g.op(key[1], g.wrap(so_far), g.wrap(probe)).tensor
        updated.shape = []
        node.inputs.insert(first_input, g.constant(_NEUTRAL[key[1]], np.float32).tensor)
        body.inputs.insert(first_input, so_far)
        body.outputs.insert(first_output, updated)
        node.outputs.insert(0, outer[key])
    return outer


def _scalar(model: Model) -> gs.Variable:
    return gs.Variable(model.fresh_name("probe/end"), np.dtype(np.float32), [])
