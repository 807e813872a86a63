"""`BatchedNms`: the whole NMS contract as one node of our plugin library."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops import DOMAIN, PLUGIN_ATTRIBUTES
from trt_pipeline.ops.nms.candidates import Scores, pair_predictions
from trt_pipeline.ops.nms.levels import Decode, Levels
from trt_pipeline.ops.nms.select import select
from trt_pipeline.ops.nms.settings import NmsSettings

OP = "BatchedNms"
#: The plugin takes no more scores than this for an image, so as `max_candidates` it is no cap.
_EVERY_SCORE = 1 << 30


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
    cap = attrs["max_candidates"] if attrs["max_candidates"] < _EVERY_SCORE else None
    settings = replace(NmsSettings(**attrs), max_candidates=cap, max_per_class=attrs["max_per_class"] or None)
    inputs, angles = [*map(g.wrap, node.inputs)], []
    if takes_logits(node):
        decode = Decode(node.attrs["classes"], tuple(node.attrs["strides"]), tuple(node.attrs.get("anchors", ())))
        predictions = Levels(g, decode, [_transposed(g, level, [0, 3, 1, 2]) for level in inputs]).predictions()
    else:
        boxes, scores, *angles = inputs
        predictions = pair_predictions(g, boxes, Scores(scores))
    found = select(g, predictions, settings, "portable", angles=angles[0] if angles else None)
    return [value for value in found if value is not None]


def _transposed(g: Builder, level: Value, perm: Sequence[int]) -> Value:
    """With its shape, from which `Levels` reads the number of channels."""
    result = g.transpose(level, perm)
    result.tensor.shape = [level.tensor.shape[axis] for axis in perm]
    return result


def _node(g: Builder, inputs: Sequence[Value], settings: NmsSettings, optional: dict[str, Any]) -> list[Value]:
    settings = replace(settings, max_candidates=settings.max_candidates or _EVERY_SCORE)
    attrs = {
        name: float(value) if name.endswith("threshold") else int(value or 0)
        for name, value in asdict(settings).items()
    }
    dtypes = [np.int32, np.float32, np.float32, np.int32] + [np.int32] * optional.get("sources", 0)
    return g.node(OP, inputs, dtypes, DOMAIN, **attrs, **optional, **PLUGIN_ATTRIBUTES)
