"""Graphs of plugin nodes made as surgery makes them, and plans from the real TensorRT-RTX builder."""

import numpy as np
import pytest

from tests.graphs import parse
from trt_pipeline.engine.backends import find_backend
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.proto import to_proto
from trt_pipeline.ops.attention import fused_attention
from trt_pipeline.ops.batched_nms import batched_nms, batched_nms_of_head
from trt_pipeline.ops.layer_norm import fused_layer_norm
from trt_pipeline.ops.nms.levels import Decode
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.shapes import ShapeRange


def rtx_or_skip():
    return find_backend("rtx") or pytest.skip("TensorRT-RTX is not installed")


def all_plugins(dtype):
    """Each operator, with and without its optional input, over a dynamic batch and length."""
    kind = dtype.removesuffix("32")
    inputs = f"{kind}[b,2,n,20] x, {kind}[b,2,n,24] v, {kind}[b,1,1,n] mask, float[b,n,4] boxes, float[b,n,3] scores"
    model = parse(f"g ({inputs}) => ({kind}[b,2,n,20] y) {{ y = Identity(x) }}")
    g = Builder(model, "test")
    x, v, mask, boxes, scores = map(g.wrap, model.graph.inputs)
    weights = g.constant(np.linspace(1, 2, 20), dtype)
    q = fused_layer_norm(g, x, weights, weights, epsilon=0.125)
    k = fused_layer_norm(g, x, weights, axis=3, rms=True, epsilon=0.25)
    attended = fused_attention(g, q, k, fused_attention(g, q, k, v, mask, scale=0.5), scale=2.0, causal=True)
    detections = batched_nms(g, boxes, scores, NmsSettings(0.25, 0.5, 7, 2000, 3, multi_label=True))
    decode = Decode(classes=1, strides=(8.0, 16.0), anchors=(2.0, 3.5, 4.0, 6.0))
    level = g.concat([v, v, v], 1)
    level.tensor.shape = ["b", 6, "n", 24]
    decoded = batched_nms_of_head(g, decode, [level, level], NmsSettings(0.25, 0.5, 3, 100))
    model.graph.outputs = [value.tensor for value in (attended, *detections, decoded[1], decoded[4])]
    model.tidy()
    return to_proto(model)


def build_plan(proto, folder, libraries=(), **options):
    """A dynamic batch runs from 1 to 4, and any other dynamic axis to 2000."""
    profile = {}
    for tensor in proto.graph.input:
        extents = [axis.dim_value for axis in tensor.type.tensor_type.shape.dim]
        largest = [extent or (2000 if axis else 4) for axis, extent in enumerate(extents)]
        profile[tensor.name] = ShapeRange(min=[extent or 1 for extent in extents], opt=largest, max=largest)
    graph = folder / "graph.onnx"
    graph.write_bytes(proto.SerializeToString())
    return build_engine(
        graph, folder / "bundle", rtx_or_skip(), [profile], BuildOptions(**options), libraries=libraries
    )


def assert_has_all_outputs(engine, dtype):
    assert [str(output).split(" ", 1)[1] for output in engine.outputs] == [
        f"{dtype} [-1,2,-1,24]",
        "int32 [-1,1]",
        "float32 [-1,7,4]",
        "float32 [-1,7]",
        "int32 [-1,7]",
        "float32 [-1,3,4]",
        "int32 [-1,3]",
    ]
