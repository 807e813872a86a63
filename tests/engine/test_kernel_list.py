"""What the real builder says that it made."""

import json

import numpy as np
import pytest

from tests.graphs import parse
from trt_pipeline.engine import backends, kernels
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.graph.io import save_model
from trt_pipeline.ops import with_tensorrt_hints
from trt_pipeline.shapes import ShapeRange

pytestmark = pytest.mark.skipif(not backends.find_backend("rtx"), reason="TensorRT-RTX is not installed")


def build(folder, model, *profiles):
    (graph,) = save_model(with_tensorrt_hints(model), folder / "m.onnx")
    return build_engine(graph, folder, backends.find_backend("rtx"), profiles, BuildOptions())


def test_bytes_are_known_for_a_profile_of_one_shape(tmp_path):
    text = "g (float[B,100] x) => (float16[B,100] y) { s = Add(x, w) y = Cast<to=10>(s) }"
    ranges = [{"x": ShapeRange(min=(low, 100), opt=(8, 100), max=(8, 100))} for low in (8, 1)]
    model = parse(text, w=np.arange(100, dtype=np.float32))
    [fixed], [varying] = (build(tmp_path, model, profile).kernels for profile in ranges)
    assert (fixed.bytes_read, fixed.bytes_written) == (8 * 100 * 4 + 100 * 4, 8 * 100 * 2)
    assert (varying.bytes_read, varying.bytes_written) == (None, None)


def test_a_loop_shows_its_trip_to_the_host_but_not_the_hosts_arithmetic(tmp_path):
    text = """g (float[64] x) => (float[64] y) {
        y = Loop(rounds, yes, x) <body = b (int64 i, bool c, float[64] v) => (bool more, float[64] halved) {
            halved = Mul(v, half)
            top = ReduceMax<keepdims=0>(halved)
            more = Greater(top, half) }> }"""
    found = build(tmp_path, parse(text, 17, rounds=np.array(9), yes=np.array(True), half=np.float32(0.5))).kernels
    assert sum(kernel.copies_to_host for kernel in found) == 1
    assert {kernel.kind for kernel in found} <= {"kgen", "memset", "copy"}


@pytest.mark.parametrize(("head_size", "fused"), [(64, 1), (512, 0)])
def test_fp16_attention_builds_whether_or_not_it_has_a_fused_kernel(tmp_path, head_size, fused):
    tensor = f"float16[2,4,64,{head_size}]"
    model = parse(f"g ({tensor} q, {tensor} k, {tensor} v) => ({tensor} y) {{ y = Attention(q, k, v) }}", 23)
    assert build(tmp_path, model).fused_attentions == fused


def test_classic_tensorrt_lists_steps_that_are_not_kernels():
    planes = {"Dimensions": [1, 8, 4, 4], "Format/Datatype": "Channel major FP16 format where channel % 8 == 0"}
    counts = {"Dimensions": [3], "Format/Datatype": "Row major linear Int32"}
    layers = [
        {"Name": "[trainStation1]", "LayerType": "TrainStation", "Inputs": [], "Outputs": []},
        {"Name": "conv", "LayerType": "CaskConvolution", "Inputs": [planes], "Outputs": [counts]},
    ]
    [kernel] = kernels.kernels_from_inspector(json.dumps({"Layers": layers}))
    assert (kernel.name, kernel.bytes_read, kernel.bytes_written) == ("conv", 256, 12)
