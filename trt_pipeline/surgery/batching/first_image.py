"""Graphs that drop a batch axis of one, as `x[0]` does, and add it again later.

Those steps only reshape, and through a `Reshape` the batch can stay folded with the next axis.
"""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.model import Model
from trt_pipeline.surgery.batching.probe import Trace


def as_reshapes(model: Model, probe: Trace) -> Model:
    """A copy in which each node that only adds or removes axes of size 1 is a `Reshape`."""
    reshaped = model.copy()
    nodes = [node for node in reshaped.graph.nodes if probe.batch == 1 and _only_reshapes(node, probe)]
    if not nodes:
        raise InputError("no node drops the batch axis.")
    g = Builder(reshaped, "dynamic_batch")
    for node in nodes:
        source = node.inputs[0]
        long_axes = (axis for axis, size in enumerate(probe.shape(source)) if size != 1)
        sizes: list[Value | int] = [
            size if size == 1 or probe.static else g.size(g.wrap(source), next(long_axes))
            for size in probe.shape(node.outputs[0])
        ]
        node.op, node.attrs, node.inputs = "Reshape", {}, [source, g.dims(sizes).tensor]
    reshaped.tidy()
    return reshaped


def _only_reshapes(node: gs.Node, probe: Trace) -> bool:
    if node.domain or node.op not in ("Gather", "Squeeze", "Unsqueeze") or node.inputs[0].name not in probe.batched:
        return False
    if node.op == "Gather":
        index = probe.value(node.inputs[1])
        if index is None or index.size != 1 or probe.shape(node.inputs[0])[node.attrs.get("axis", 0)] != 1:
            return False
    return bool(probe.shape(node.outputs[0]))
