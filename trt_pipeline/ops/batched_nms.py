"""`BatchedNms`: the whole NMS contract as one node of our plugin library."""

from __future__ import annotations

from dataclasses import asdict, fields, replace

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops import DOMAIN, PLUGIN_ATTRIBUTES
from trt_pipeline.ops.nms.candidates import Scores, pick_candidates
from trt_pipeline.ops.nms.packing import pack_padded
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import survive_by_matrix


def batched_nms(g: Builder, boxes: Value, scores: Value, settings: NmsSettings) -> list[Value]:
    """`boxes` is `[B,N,4]` or `[B,N,C,4]`, and `scores` is `[B,N,C]`."""
    attrs = {
        name: float(value) if name.endswith("threshold") else int(value or 0)
        for name, value in asdict(settings).items()
    }
    dtypes = [np.int32, np.float32, np.float32, np.int32]
    return g.node("BatchedNms", [boxes, scores], dtypes, DOMAIN, **attrs, **PLUGIN_ATTRIBUTES)


def expand(g: Builder, node: gs.Node) -> list[Value]:
    attrs = {field.name: node.attrs[field.name] for field in fields(NmsSettings)}
    settings = replace(NmsSettings(**attrs), max_per_class=attrs["max_per_class"] or None)
    boxes, scores = map(g.wrap, node.inputs)
    candidates = pick_candidates(g, boxes, Scores(scores), settings)
    return pack_padded(g, candidates, survive_by_matrix(g, candidates, settings), settings)
