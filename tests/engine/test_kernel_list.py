"""What the real builder says that it made."""

import json

import numpy as np
import pytest

from tests.engine.test_build import ABORT_AT_RELU
from tests.graphs import parse
from trt_pipeline.engine import backends, kernels
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.graph.io import save_model
from trt_pipeline.ops import with_tensorrt_hints
from trt_pipeline.records.engine import Totals
from trt_pipeline.shapes import ShapeRange

pytestmark = pytest.mark.skipif(not backends.find_backend("rtx"), reason="TensorRT-RTX is not installed")


def build(folder, model, *profiles, **options):
    (graph,) = save_model(with_tensorrt_hints(model), folder / "m.onnx")
    return build_engine(graph, folder, backends.find_backend("rtx"), profiles, BuildOptions(), **options)


def test_bytes_are_known_for_a_profile_of_one_shape(tmp_path):
    text = "g (float[B,100] x) => (float16[B,100] y) { s = Add(x, w) y = Cast<to=10>(s) }"
    ranges = [{"x": ShapeRange(min=(low, 100), opt=(8, 100), max=(8, 100))} for low in (8, 1)]
    model = parse(text, w=np.arange(100, dtype=np.float32))
    [fixed], [varying] = (build(tmp_path, model, profile).kernels for profile in ranges)
    assert (fixed.bytes_read, fixed.bytes_written) == (8 * 100 * 4 + 100 * 4, 8 * 100 * 2)
    assert (varying.bytes_read, varying.bytes_written) == (None, None)


def test_each_dynamic_profile_is_counted_at_its_optimal_shape_and_keeps_its_own_plan(tmp_path):
    model = parse("g (float[B,100] x) => (float[B,100] y) { y = Add(x, w) }", w=np.arange(100, dtype=np.float32))
    profiles = [{"x": ShapeRange(min=(1, 100), opt=(best, 100), max=(9, 100))} for best in (2, 5)]
    plain, engine = build(tmp_path, model, *profiles), build(tmp_path, model, *profiles, count=True)
    assert [(work.profile, work.shapes, work.separate_build) for work in engine.work] == [
        (0, {"x": (2, 100)}, True),
        (1, {"x": (5, 100)}, True),
    ]
    assert [Totals.of(work.kernels).bytes_moved for work in engine.work] == [(2 * n + 1) * 400 for n in (2, 5)]
    assert engine.model_copy(update={"work": []}) == plain and str(engine.inputs[0]) == "x float32 [-1,100]"


def test_a_fixed_shape_is_counted_in_the_plan_itself(tmp_path):
    model = parse("g (float[4,100] x) => (float[4,100] y) { y = Neg(x) }")
    engine = build(tmp_path, model, {"x": ShapeRange(min=(4, 100), opt=(4, 100), max=(4, 100))}, count=True)
    [work] = engine.work
    assert work.kernels == engine.kernels and not work.separate_build
    assert "only counts" not in (tmp_path / "build.log").read_text()


def test_a_crash_while_counting_costs_only_the_counts(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(ABORT_AT_RELU.replace('"op": "Relu"', '"event": "counting"'))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    model = parse("g (float[B] x) => (float[B] y) { y = Neg(x) }")
    engine = build(tmp_path, model, {"x": ShapeRange(min=(1,), opt=(2,), max=(4,))}, count=True)
    assert engine.kernels and not engine.work and "Profile 0 was not counted" in engine.work_notes[0]


@pytest.mark.parametrize(
    ("body", "copies"),
    [("y = Transpose(x)", True), ("y = Concat<axis=0>(x, x)", True), ("t = Transpose(x) y = Exp(t)", False)],
)
def test_a_kernel_only_copies_if_it_has_no_arithmetic(tmp_path, body, copies):
    [kernel] = build(tmp_path, parse(f"g (float[32,48] x) => (float[?,?] y) {{ {body} }}")).kernels
    assert kernel.only_copies == copies


def test_a_name_that_was_cut_short_may_hide_arithmetic():
    layers = [{"Name": f"__myl_ReshTran{end}_myl0_1", "LayerType": "kgen"} for end in ("", "Etc")]
    layers.append({"Name": "Reformatting CopyNode", "LayerType": "Reformat"})
    assert [k.only_copies for k in kernels.kernels_from_inspector(json.dumps({"Layers": layers}))] == [
        True,
        False,
        True,
    ]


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
