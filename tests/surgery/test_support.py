import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.graphs import parse
from tests.surgery.legalize.cases import CLASSIC, counting_loop
from tests.surgery.passes import build, edit, ints, rtx
from trt_pipeline.errors import PipelineError
from trt_pipeline.ops import with_tensorrt_hints
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.limits import operators
from trt_pipeline.surgery.support import find_unsupported

RTX = Backend(name="rtx", version="1.7.1.116")
IMAGE = "float[1,2,4,4] x"


def classic(version):
    return Backend(name="tensorrt", version=f"{version}.0.0")


def case(body, inputs=IMAGE, output="float", opset=20, **weights):
    def make():
        model = parse(f"g ({inputs}) => ({output}[] y) {{ {body} }}", opset, **weights)
        model.graph.outputs[0].shape = None
        return model

    return make


def floats(*values):
    return np.float32(values)


def quantised(zero):
    return case("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", s=np.float32(1), z=zero)


SCATTER = "float[4] x, int64[2{}] k, float[2] u"
HEADS, EYE = "float16[1,2,4,64] x", np.eye(4, dtype=bool)
LONG = "float[1,5000] x"
#: Each with a part of the reason.
REFUSED = {
    "top k": (case("y, i = TopK(x, k)", LONG, k=ints(3841)), "takes 3841 values"),
    "sort": (case("k = Shape<start=1>(x) y, i = TopK(x, k)", LONG), "takes 5000 values"),
    "nms": (
        case("y = NonMaxSuppression(b, s, m)", "float[1,9,4] b, float[1,1,9] s", "int64", m=ints(3)),
        "NonMaxSuppression",
    ),
    "efficient": (
        case(
            "n, y, t, c = local.EfficientNMS_TRT<score_threshold=0.5, iou_threshold=0.5, max_output_boxes=3>(b, s)",
            "float[1,9,4] b, float[1,9,1] s",
        ),
        "- convert_nms",
    ),
    "combined": (case("y = local.CombinedNonMaxSuppression(x)"), "- combined_nms"),
    "custom": (case("y = local.Mine(x)"), "local::Mine"),
    "non-zero": (case("y = NonZero(x)", output="int64"), "classic TensorRT"),
    "roi align": (case("y = RoiAlign(x, r, k)", f"{IMAGE}, float[1,4] r, int64[1] k"), "classic TensorRT"),
    "deform": (case("y = DeformConv(x, w, x)", w=np.ones((1, 2, 1, 1), np.float32)), "no DeformConv"),
    "dft": (case("y = DFT(x)", "float[1,8,1] x"), "no DFT"),
    "bitwise": (case("y = BitwiseAnd(x, x)", "int32[4] x", "int32"), "no BitwiseAnd"),
    "constant": (case("d = Det(w) y = Mul(x, d)", w=np.eye(2, dtype=np.float32)), "- simplify"),
    "integer": (case("y = MatMulInteger(x, x)", "int8[4,4] x", "int32"), "no MatMulInteger"),
    "zero point": (quantised(np.int8(3)), "zero point of 0"),
    "scatter": (case('y = ScatterND<reduction="add">(x, k, u)', SCATTER.format(",1")), "with a reduction"),
    "scatter elements": (case('y = ScatterElements<reduction="add">(x, k, u)', SCATTER.format("")), "a reduction"),
    "antialias": (case('y = Resize<antialias=1, mode="linear">(x, , s)', s=floats(1, 1, 0.5, 0.5)), "antialias"),
    "resize mode": (
        case('y = Resize<coordinate_transformation_mode="half_pixel_symmetric">(x, , s)', s=floats(1, 1, 2, 2)),
        "half_pixel_symmetric",
    ),
    "aspect": (case('y = Resize<keep_aspect_ratio_policy="not_larger">(x, , , s)', s=ints(1, 2, 8, 8)), "aspect"),
    "dilated": (case("y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)"), "dilated"),
    "indices": (case("y, i = MaxPool<kernel_shape=[2,2]>(x)"), "only the first output"),
    "statistics": (case("y, mean, scale = LayerNormalization(x, w)", w=floats(1, 1, 1, 1)), "only the first output"),
    "rank": (case("y = Reshape(x, s)", s=ints(1, 1, 1, 1, 1, 1, 2, 4, 4)), "9 axes"),
    "uint8": (case("t = Transpose(x) y = Cast<to=1>(t)", "uint8[4,3] x"), "Transpose on uint8"),
    "softcap": (case("y = Attention<softcap=1.0>(x, x, x)", HEADS, "float16", 23), "no softcap"),
    "past": (case("y, k, v = Attention(x, x, x, , x, x)", HEADS, "float16", 23), "no past keys"),
    "causal mask": (case("y = Attention<is_causal=1>(x, x, x, m)", HEADS, "float16", 23, m=EYE), "with is_causal"),
    "ratio": (case("s = Concat<axis=0>(r, r, r, r) y = Resize(x, , s)", f"{IMAGE}, float[1] r"), 'input "r" decide'),
    "length": (case("y = Reshape(x, n)", f"{IMAGE}, int64[2] n"), "legalize: {constants: {n: VALUE}}"),
    "uint16": (case("y = Cast<to=1>(x)", "uint16[4] x"), "no uint16 inputs"),
}
#: The nearest things that do build.
ACCEPTED = {
    "top k": case("y, i = TopK(x, k)", LONG, k=ints(3840)),
    "zero point": quantised(np.int8(0)),
    "scatter": case('y = ScatterND<reduction="none">(x, k, u)', SCATTER.format(",1")),
    "cubic": case('y = Resize<mode="cubic">(x, , s)', s=floats(1, 1, 2, 2)),
    "pool": case("y = MaxPool<kernel_shape=[2,2], dilations=[1,1]>(x)"),
    "rank": case("y = Reshape(x, s)", s=ints(1, 1, 1, 1, 1, 2, 4, 4)),
    "uint8": case("t = Cast<to=1>(x) y = Transpose(t)", "uint8[4,3] x"),
    "double": case("y = Relu(x)", "double[4] x", "double"),
    "stft": case("y = STFT(x, step, w)", "float[1,32,1] x", step=np.int64(4), w=np.ones(8, np.float32)),
    "rms": case("y = RMSNormalization(x, w)", opset=23, w=floats(1, 1, 1, 1)),
    "attention": case("k = Neg(x) v = Abs(x) y = Attention<is_causal=1>(x, k, v)", HEADS, "float16", 23),
    "picked end": case("k = ArgMax<axis=1, keepdims=0>(x) y = Slice(x, z, k, a)", LONG, z=ints(0), a=ints(1)),
    "uint8 table": case("t = Gather(w, k) y = Cast<to=1>(t)", "int64[2] k", w=np.uint8([1, 2])),
}


@pytest.mark.parametrize("name", REFUSED)
def test_lists_with_a_fix(name):
    make, reason = REFUSED[name]
    assert reason in find_unsupported(make(), RTX)[0].reason


@pytest.mark.parametrize("name", ACCEPTED)
def test_does_not_list(name):
    assert find_unsupported(ACCEPTED[name](), RTX) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", REFUSED)
def test_the_real_builder_refuses_it(name, tmp_path):
    with pytest.raises(PipelineError):
        build(REFUSED[name][0](), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ACCEPTED)
def test_the_real_builder_takes_it(name, tmp_path):
    assert build(with_tensorrt_hints(ACCEPTED[name]()), tmp_path).size_bytes


def test_the_tables_agree_with_the_real_parser():
    rtx()
    names = [*operators.MISSING, *operators.NOT_IN_RTX, *operators.RTX_CONTRIB, *operators.SINCE]
    script = """import sys, tensorrt_rtx as trt
logger = trt.Logger(); builder = trt.Builder(logger); network = builder.create_network(0)
print(*filter(trt.OnnxParser(network, logger).supports_operator, sys.argv[1:]))"""
    known = subprocess.run([sys.executable, "-c", script, *names], capture_output=True, text=True, check=True).stdout
    assert known.splitlines()[-1].split() == [*operators.RTX_CONTRIB, *operators.SINCE]


def test_a_namesake_from_another_domain_is_listed():
    assert "no operator local::Relu" in find_unsupported(case("y = local.Relu(x)")(), RTX)[0].reason


def test_classic_tensorrt_has_more_and_its_own_plugins():
    listed = {name for name, (make, _) in REFUSED.items() if find_unsupported(make(), classic("10.16"))}
    assert set(REFUSED) - listed == {
        *("nms", "efficient", "custom", "non-zero", "roi align", "deform", "scatter elements")
    }


def test_a_later_classic_release_lacks_less():
    def refused(release):
        return {name for name, each in CLASSIC.items() if find_unsupported(each.model(), classic(release))}

    assert refused("10.11") - refused("10.12") == {"ellipsis", "implicit ellipsis", "square", "power"}
    assert not refused("11.0")


@pytest.mark.parametrize(
    ("loop", "reason"),
    [
        (counting_loop(stop="Greater(top, half)"), "depends on the values"),
        (counting_loop(stop="Less(j2, n)", inputs="float[N,8] x, int64 n"), "depends on the values"),
        (counting_loop(stop="LessOrEqual(j2, n)", before="s = Shape(x) n = Gather(s, zero)"), "follows the sizes"),
    ],
)
def test_a_loop_that_may_stack_fewer_rows_than_its_trip_count(loop, reason):
    (refusal,) = find_unsupported(loop.model(), RTX)
    assert refusal.cure is None and reason in refusal.reason


@pytest.mark.parametrize(
    "loop",
    [
        counting_loop(stop="Identity(c)"),
        counting_loop(limit="steps"),
        counting_loop("n", "Less(j2, n)", "s = Shape(x) n = Gather(s, zero)"),
        replace(counting_loop(stop="Greater(top, half)"), outputs="last"),
    ],
    ids=["for", "stops at its count", "as Keras writes it", "stacks nothing that is read"],
)
def test_a_loop_whose_rows_are_right(loop):
    assert find_unsupported(loop.model(), RTX) == []


def test_an_operator_that_is_newer_than_the_release():
    assert "needs TensorRT 10.15" in find_unsupported(ACCEPTED["rms"](), classic("10.3"))[0].reason
    assert not find_unsupported(ACCEPTED["rms"](), classic("11.0"))


@pytest.mark.parametrize(("release", "cures"), [("10.3", ["legalize"]), ("10.8", ["legalize"]), ("10.9", [])])
def test_a_default_reduction_that_is_written_out(release, cures):
    assert [refusal.cure for refusal in find_unsupported(ACCEPTED["scatter"](), classic(release))] == cures


def test_legalize_is_only_offered_for_what_it_cures():
    cures = {name: find_unsupported(make(), RTX)[0].cure for name, (make, _) in REFUSED.items()}
    assert {name for name, cure in cures.items() if cure is None} == {
        *("top k", "sort", "custom", "non-zero", "roi align", "rank", "ratio", "length")
    }
    assert [cures[name] for name in ("nms", "efficient", "combined", "constant")] == [
        *("replace_nms", "convert_nms", "combined_nms", "simplify")
    ]


def test_says_why_legalize_cannot_help():
    model = case('y = Resize<antialias=1, mode="linear">(x, , s)', "float[1,2,H,4] x", s=floats(1, 1, 0.5, 0.5))()
    (refusal,) = find_unsupported(model, RTX)
    assert (refusal.cure, 'axis 2 of "x" has no fixed size' in refusal.reason) == (None, True)


def test_looks_into_subgraphs_and_functions_and_leaves_the_model_alone():
    model = parse("""g (bool c, float[2,2] x) => (float y) { t = local.F(x) y = If(c) <
        then_branch = a () => (float p) { [inner] p = Det(x) }, else_branch = b () => (float q) { q = Neg(t) }> }
        <domain: "local", opset_import: ["": 17]> F (u) => (v) { [hidden] v = Det(u) }""")
    first, second = find_unsupported(model, RTX)
    assert ("hidden" in first.node, second.node) == (True, "inner")
    assert len(model.header.functions) == 1


def test_simplify_fixes_what_it_is_offered_for():
    assert not find_unsupported(edit(REFUSED["constant"][0](), "simplify").model, RTX)
