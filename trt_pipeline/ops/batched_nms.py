"""`BatchedNms`: the whole NMS contract as one node of our plugin library."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops import DOMAIN, PLUGIN_ATTRIBUTES
from trt_pipeline.ops.nms.candidates import Scores, pair_predictions, pick_best
from trt_pipeline.ops.nms.levels import Decode, Levels
from trt_pipeline.ops.nms.packing import pack_with_sources
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import survive_by_matrix, survive_rotated

OP = "BatchedNms"


def batched_nms(
    g: Builder, boxes: Value, scores: Value, settings: NmsSettings, angles: Value | None = None, sources: bool = False
) -> list[Value]:
    """`boxes` is `[B,N,4]` or `[B,N,C,4]`, `scores` `[B,N,C]` and `angles` `[B,N]`. `sources` adds a fifth output."""
    inputs = [boxes, scores] if angles is None else [boxes, scores, angles]
    return _node(g, inputs, settings, {"sources": 1} if sources else {})


def batched_nms_of_head(g: Builder, decode: Decode, logits: Sequence[Value], settings: NmsSettings) -> list[Value]:
    """The node that also decodes. It has all five outputs, and takes channels last, which spares TensorRT a copy."""
    logits = [_transposed(g, level, [0, 2, 3, 1]) for level in logits]
    attrs = {"sources": 1, "classes": decode.classes, "strides": list(decode.strides)}
    return _node(g, logits, settings, attrs | ({"anchors": list(decode.anchors)} if decode.anchors else {}))


def takes_logits(node: gs.Node) -> bool:
    """Whether this is a `BatchedNms` that decodes. Its inputs may then be FP16, and its outputs are still FP32."""
    return node.op == OP and node.domain == DOMAIN and "strides" in node.attrs


def expand(g: Builder, node: gs.Node) -> list[Value]:
    attrs = {field.name: node.attrs[field.name] for field in fields(NmsSettings)}
    settings = replace(NmsSettings(**attrs), max_per_class=attrs["max_per_class"] or None)
    inputs, angles = [*map(g.wrap, node.inputs)], []
    if takes_logits(node):
        decode = Decode(node.attrs["classes"], tuple(node.attrs["strides"]), tuple(node.attrs.get("anchors", ())))
        predictions = Levels(g, decode, [_transposed(g, level, [0, 3, 1, 2]) for level in inputs]).predictions()
    else:
        boxes, scores, *angles = inputs
        predictions = pair_predictions(g, boxes, Scores(scores))
    candidates = pick_best(g, predictions, settings)
    if angles:
        return pack_with_sources(g, candidates, survive_rotated(g, candidates, angles[0], settings), settings)
    return pack_with_sources(g, candidates, survive_by_matrix(g, candidates, settings), settings)


def _transposed(g: Builder, level: Value, perm: Sequence[int]) -> Value:
    """With its shape, from which `Levels` reads the number of channels."""
    result = g.transpose(level, perm)
    result.tensor.shape = [level.tensor.shape[axis] for axis in perm]
    return result


def _node(g: Builder, inputs: Sequence[Value], settings: NmsSettings, optional: dict[str, Any]) -> list[Value]:
    attrs = {
        name: float(value) if name.endswith("threshold") else int(value or 0)
        for name, value in asdict(settings).items()
    }
    dtypes = [np.int32, np.float32, np.float32, np.int32] + [np.int32] * optional.get("sources", 0)
    return g.node(OP, inputs, dtypes, DOMAIN, **attrs, **optional, **PLUGIN_ATTRIBUTES)
