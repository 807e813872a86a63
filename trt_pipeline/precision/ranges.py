"""The range of every FP32 tensor on the samples.

The graph itself reduces each tensor to two numbers as soon as it is computed, so memory is that of one
ordinary run, however many tensors and samples there are.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.model import Model, all_nodes, subgraphs
from trt_pipeline.graph.proto import constants
from trt_pipeline.graph.weights import release_pages
from trt_pipeline.oracle.rounding import REARRANGING_OPS
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.operators import is_fp32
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


class RangeMeter:
    """The ranges over all the batches that it has been given."""

    def __init__(self, model: Model, threads: int | None) -> None:
        self._model, probed = model, model.copy()
        self._probes = _probe_graph(probed, probed.graph)
        probed.graph.outputs += self._probes.values()
        self._session = Session(probed, threads=threads, literal=True)
        self._names = list(dict.fromkeys(name for name, _ in self._probes))
        #: Each tensor's lowest and highest value.
        self._ends = np.full((len(self._names), 2), list(_NEUTRAL.values()))

    def add(self, feeds: Tensors) -> Tensors:
        """Returns the graph's own outputs, which saves running it again for them."""
        results = self._session.run(feeds)
        (low, high), (lowest, highest) = self._read(results, self._names).T, self._ends.T
        self._ends = np.stack([np.fmin(low, lowest), np.fmax(high, highest)], axis=1)
        return {tensor.name: results[tensor.name] for tensor in self._model.graph.outputs}

    @property
    def peaks(self) -> Array:
        """`Range.peak` of each tensor so far."""
        return _peaks(self._ends)

    def peaks_on(self, feeds: Tensors, names: Container[str]) -> Array:
        """Those of the tensors `names` on one batch, which is not added."""
        return _peaks(self._read(self._session.run(feeds), [name for name in self._names if name in names]))

    def ranges(self) -> Ranges:
        ranges = {name: Range(*ends) for name, ends in zip(self._names, self._ends.tolist(), strict=True)}
        ranges.update((tensor.name, range_of(tensor.values)) for tensor in constants(self._model) if is_fp32(tensor))
        for node in all_nodes(self._model.graph):
            if node.op in REARRANGING_OPS and node.inputs[0].name in ranges:
                ranges[node.outputs[0].name] = ranges[node.inputs[0].name]
        return ranges

    def _read(self, results: Tensors, names: Sequence[str]) -> Array:
        ends = [float(results[self._probes[name, end].name]) for name in names for end in _NEUTRAL]
        return np.reshape(ends, (-1, 2))


def _peaks(ends: Array) -> Array:
    return np.asarray(np.abs(ends).max(axis=1, initial=0, where=np.isfinite(ends)))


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
