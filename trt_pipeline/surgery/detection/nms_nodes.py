"""Replacing an NMS node where it stands, so that its outputs keep their names and consumers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.model import Model, all_graphs, all_nodes
from trt_pipeline.ops.nms.settings import PADDED_OUTPUTS
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.surgery.editing import Sizes


def find_nodes(model: Model, op: str) -> list[tuple[gs.Graph, gs.Node]]:
    """Each node of this type with the graph that holds it. Functions are inlined only if one hides such a node."""
    if any(node.op_type == op for function in model.header.functions for node in function.node):
        inline_functions(model)
        infer_shapes(model)
    return [(graph, node) for graph in all_graphs(model.graph) for node in graph.nodes if node.op == op]


def replace_node(g: Builder, node: gs.Node, values: Sequence[Value], shapes: Sequence[Sizes]) -> list[gs.Tensor]:
    """Give the node's outputs these values, and return them. `shapes` leave out the batch axis."""
    outputs = list(node.outputs)
    batch = node.inputs[0].shape[0] if node.inputs[0].shape else None
    for tensor, value, shape in zip(outputs, values, shapes, strict=False):
        if tensor.name:
            g.replace(tensor, value)
            tensor.dtype, tensor.shape = value.dtype, [batch, *shape]
    others = [other for other in all_nodes(g.model.graph) if other is not node]
    g.graph.nodes = [other for other in g.graph.nodes if other is not node]
    if node.domain and all(other.domain != node.domain for other in others):
        for entry in [entry for entry in g.model.header.opset_import if entry.domain == node.domain]:
            g.model.header.opset_import.remove(entry)
    return outputs


def padded_detections(
    score_threshold: float | None,
    iou_threshold: float,
    rows: int,
    extras: Mapping[str, str],
    class_count: int | None = None,
) -> DetectionOutputs:
    """The outputs of `nms`. A list is full at `rows`."""
    counts, boxes, scores, classes = PADDED_OUTPUTS
    return DetectionOutputs(
        layout="padded",
        counts=counts,
        boxes=boxes,
        scores=scores,
        classes=classes,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        max_detections=rows,
        extras=dict(extras),
        class_count=class_count,
    )


def as_outputs(model: Model, tensors: Sequence[gs.Tensor], classes_at: int) -> tuple[list[str], float]:
    """The names under which the graph gives out all four of `tensors`, if it does, and what it adds to the classes.

    A cast changes no detection, and neither does counting classes from 1, as TensorFlow's detectors do.
    """
    reached = {origin.name: (out.name, offset) for out in model.graph.outputs for origin, offset in _origins(out)}
    found = [reached[tensor.name] for tensor in tensors if tensor.name in reached]
    if len(found) != 4 or any(offset for position, (_, offset) in enumerate(found) if position != classes_at):
        return [], 0
    return [name for name, _ in found], found[classes_at][1]


def _origins(tensor: gs.Tensor) -> Iterator[tuple[gs.Tensor, float]]:
    """`tensor` and each earlier one that it copies, with the constant that has been added since."""
    offset = 0.0
    yield tensor, offset
    while (node := producer(tensor)) is not None and node.op in ("Identity", "Cast", "Add"):
        added = [values for each in node.inputs if (values := constant_value(each)) is not None]
        if len(added) != len(node.inputs) - 1 or any(values.size != 1 for values in added):
            return
        offset += sum(values.item() for values in added)
        tensor = next(each for each in node.inputs if constant_value(each) is None)
        yield tensor, offset
