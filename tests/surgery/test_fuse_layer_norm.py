import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graphs import ops, parse
from tests.surgery.fusion.checks import BEYOND_OLD_ORACLE, TARGETS, fuse, nodes_of, normal
from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.proto import to_proto
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.fusion.rewriting import dry_run
from trt_pipeline.surgery.registry import Step

NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "half": 0.5, "minus_half": -0.5, "eps": 0.25, "eight": 8}
WEIGHTS = {name: np.float32(value) for name, value in NUMBERS.items()} | {
    "w": normal(8, seed=1),
    "b": normal(8, seed=2),
    "w16": normal(8, seed=1).astype(np.float16),
    "grid": normal(4, 8),
    "channels": normal(4, 1),
    "last": np.int64([-1]),
    "yes": np.array(True),
}
CENTRE = "m = ReduceMean<axes=[-1]>(x) c = Sub(x, m)"
VARIANCE = "p = Pow(c, two) v = ReduceMean<axes=[-1]>(p)"
ROOT = "e = Add(v, eps) r = Sqrt(e)"
CORE = f"{CENTRE} {VARIANCE} {ROOT} n = Div(c, r)"
TEXTBOOK = f"{CORE} s = Mul(n, w) y = Add(s, b)"
SHIFTED = "q = Mul(x, x) qm = ReduceMean<axes=[-1]>(q) mm = Mul(m, m) d = Sub(qm, mm) v = Max(d, zero)"
RMS = f"p = Pow(x, two) v = ReduceMean<axes=[-1]>(p) {ROOT} i = Reciprocal(r) n = Mul(x, i)"

FORMS = {
    "textbook": (TEXTBOOK, 3),
    "no bias": (f"{CORE} y = Mul(w, n)", 2),
    "no scale": (f"{CORE} y = Add(n, b)", 3),
    "neither": (f"{CENTRE} {VARIANCE} {ROOT} y = Div(c, r)", 2),
    "one scale for all": (f"{CORE} y = Mul(n, three)", 2),
    "scale plus one": (f"{CORE} k = Add(w, one) y = Mul(n, k)", 2),
    "scale first": (f"{CENTRE} {VARIANCE} {ROOT} s = Mul(w, c) n = Div(s, r) y = Add(n, b)", 3),
    "centred twice": (f"{CENTRE} {VARIANCE} {ROOT} again = Sub(x, m) y = Div(again, r)", 2),
    "power of a half": (f"{CENTRE} {VARIANCE} e = Add(v, eps) r = Pow(e, half) y = Div(c, r)", 2),
    "inverse power": (f"{CENTRE} {VARIANCE} e = Add(v, eps) r = Pow(e, minus_half) y = Mul(c, r)", 2),
    "one over the root": (f"{CENTRE} {VARIANCE} {ROOT} i = Div(one, r) y = Mul(i, c)", 2),
    "sums": (f"t = ReduceSum(x, last) m = Div(t, eight) c = Sub(x, m) {VARIANCE} {ROOT} y = Div(c, r)", 2),
    "pooled": (TEXTBOOK.replace("ReduceMean<axes=[-1]>", "GlobalAveragePool"), 3),
    "axes put back": (TEXTBOOK.replace("m = ReduceMean<", "m = Unsqueeze(u, last) u = ReduceMean<keepdims=0, "), 3),
    "constant nodes": (TEXTBOOK.replace("eps", "k") + " k = Constant<value_float=0.25>()", 3),
    "identities": (TEXTBOOK.replace("Sqrt(e)", "Sqrt(i) i = Identity(e)"), 3),
    "flax": (f"{CENTRE} {SHIFTED} {ROOT} i = Reciprocal(r) k = Mul(i, w) n = Mul(c, k) y = Add(n, b)", 3),
    "keras 2": (
        f"{CENTRE} {VARIANCE} {ROOT} i = Reciprocal(r) k = Mul(i, w) t = Mul(m, k) o = Sub(b, t) n = Mul(x, k) "
        "y = Add(n, o)",
        3,
    ),
    "keras 3": (
        f"m = ReduceMean<axes=[-1]>(x) {SHIFTED} {ROOT} i = Reciprocal(r) k = Mul(i, w) g = Neg(m) t = Mul(g, k) "
        "o = Add(t, b) n = Mul(x, k) y = Add(n, o)",
        3,
    ),
    "keras 3, shifted by the mean": (
        f"{CENTRE} {SHIFTED.replace('(x, x)', '(c, c)').replace('(m, m)', '(cm, cm)')} cm = ReduceMean<axes=[-1]>(c) "
        f"{ROOT} i = Reciprocal(r) k = Mul(i, w) n = Mul(c, k) y = Add(n, b)",
        3,
    ),
}


def graph(body, opset=13, shape="B,4,8", element="float", inputs="", outputs=""):
    signature = f"({element}[{shape}] x{inputs}) => ({element}[{shape}] y{outputs})"
    return parse(f"g {signature} {{ {body} }}", opset, **WEIGHTS)


def fused(model, target="plugin", **options):
    return fuse("fuse_layer_norm", model, target, **options)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_becomes_one_node(form, target):
    body, inputs = FORMS[form]
    model, outcome = fused(graph(body), target)
    assert (len(outcome.rewrote), outcome.declined) == (1, [])
    assert ops(model) == ["FusedLayerNorm" if target == "plugin" else "LayerNormalization"]
    (node,) = model.graph.nodes
    assert (len(node.inputs), node.attrs["epsilon"], node.attrs["axis"]) == (inputs, 0.25, -1)


@settings(max_examples=30)
@given(st.sampled_from(list(FORMS)), st.randoms(use_true_random=False))
def test_operands_may_be_swapped_and_casts_may_stand_anywhere(form, random):
    model = graph(FORMS[form][0])
    g = Builder(model, "noise")
    for node in list(model.graph.nodes):
        if node.op in ("Add", "Max", "Mul") and random.random() < 0.5:
            node.inputs = list(node.inputs)[::-1]
        if random.random() < 0.3:
            node.inputs[0] = g.op("Cast", g.wrap(node.inputs[0]), dtype=np.float32, to=1).tensor
    model.tidy()
    assert ops(fused(model)[0]) == ["FusedLayerNorm"]


@pytest.mark.parametrize(
    ("body", "opset"), [(f"{RMS} y = Mul(w, n)", 13), ("y = RMSNormalization<epsilon=0.25>(x, w)", 23)]
)
def test_rms_norm_is_an_attribute(body, opset):
    (node,) = fused(graph(body, opset))[0].graph.nodes
    assert (node.op, node.attrs["rms"], node.attrs["epsilon"]) == ("FusedLayerNorm", 1, 0.25)


@pytest.mark.parametrize(
    ("name", "version", "kept"), [("rtx", "1.7.1", True), ("tensorrt", "10.15.1", True), ("tensorrt", "10.3.0", False)]
)
def test_the_rms_operator_is_spelled_out_for_a_parser_without_it(name, version, kept):
    context = Context(Backend(name=name, version=version))
    model, _ = fused(graph("y = RMSNormalization<axis=1>(x, grid)", 23), "native", context=context)
    assert ("RMSNormalization" in ops(model)) == kept


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "body",
    [
        "y = LayerNormalization<axis=1, epsilon=0.25>(x, grid, grid)",
        pytest.param("y = LayerNormalization<axis=1, epsilon=0.25>(x, w)", marks=BEYOND_OLD_ORACLE),
        TEXTBOOK.replace("[-1]", "[1,2]").replace("w)", "grid)"),
        TEXTBOOK.replace("[-1]", "[-1,-2]"),
    ],
)
def test_several_axes(body, target):
    (node,) = fused(graph(body, 17), target)[0].graph.nodes
    assert node.attrs["axis"] % 3 == 1


def test_channels_first_is_transposed_for_the_plugin_and_left_for_tensorrt():
    original = graph(TEXTBOOK.replace("[-1]", "[1]").replace("w)", "channels)").replace("b)", "channels)"))
    assert ops(fused(original)[0]) == ["Transpose", "FusedLayerNorm", "Transpose"]
    model, outcome = fused(original, "native")
    assert (ops(model), model.opset, len(outcome.rewrote)) == (ops(original), 13, 1)


def test_two_norms_in_a_row():
    second = re.sub(r"\b([mcpverns])\b", r"\g<1>2", TEXTBOOK).replace("(x", "(first")
    original = graph(f"{TEXTBOOK.replace('y =', 'first =')} {second}")
    assert ops(fused(original)[0]) == ["FusedLayerNorm"] * 2
    assert ops(fused(original, "native")[0]) == ops(original)


def test_a_half_precision_norm_with_casts_inside_stays_half():
    body = "f = Cast<to=1>(x) " + RMS.replace("(x", "(f") + " h = Cast<to=10>(n) y = Mul(w16, h)"
    model, _ = fused(graph(body, element="float16"), limit=2e-3)
    assert ops(model) == ["FusedLayerNorm"]
    assert {tensor.dtype for tensor in model.graph.nodes[0].inputs} == {np.dtype(np.float16)}


def test_an_input_that_was_rounded_stays_rounded():
    body = "h = Cast<to=10>(x) f = Cast<to=1>(h) " + TEXTBOOK.replace("(x", "(f")
    assert ops(fused(graph(body))[0]) == ["Cast", "Cast", "FusedLayerNorm"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("tail", "left"),
    [
        ("s = Mul(n, w) y = Add(s, x)", ["Add"]),
        ("s = Mul(n, w) y = Add(s, grid)", ["Add"]),
        ("s = Mul(n, channels) y = Add(s, b)", ["Mul", "Add"]),
        ("s = Add(n, b) y = Mul(s, w)", ["Mul"]),
        ("s = Mul(n, w) y = Add(s, n)", ["Mul", "Add"]),
    ],
)
def test_what_is_no_scale_or_bias_stays_outside(tail, left, target):
    assert ops(fused(graph(f"{CORE} {tail}"), target)[0])[1:] == left


BRANCH = "() => (float[B,4,8] {0}) {{ {0} = Neg(c) }}"
CAPTURE = f"z = If(yes) <then_branch = a {BRANCH.format('t')}, else_branch = b {BRANCH.format('u')}>"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("body", "outputs", "reason"),
    [
        (TEXTBOOK.replace("Pow(c, two)", "Pow(c, eight)"), "", "takes 8 where 2 would be"),
        (TEXTBOOK.replace("[-1]>(p)", "[1]>(p)"), "", "one mean over axes"),
        (TEXTBOOK.replace(ROOT, "e = Sqrt(v) r = Add(e, eps)"), "", "adds epsilon after the square root"),
        (TEXTBOOK.replace("ReduceMean<axes=[-1]>(p)", "Div(t, three) t = ReduceSum(p, last)"), "", "8 elements by 3"),
        (TEXTBOOK.replace("Add(v, eps)", "Add(v, a) a = Abs(x)"), "", "where a constant would be"),
        (f"{TEXTBOOK} z = Neg(c)", ", float[B,4,8] z", '"c" is also used by Neg'),
        (TEXTBOOK, ", float[B,4,1] v", '"v" is an output'),
        (f"{TEXTBOOK} {CAPTURE}", ", float[B,4,8] z", '"c" is captured by a subgraph'),
        ("y, z = LayerNormalization(x, w)", ", float[B,4,1] z", '"z" is an output'),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(body, outputs, reason, target):
    original = graph(body, 17, outputs=outputs)
    model, outcome = fused(original, target)
    assert (outcome.rewrote, ops(model)) == ([], ops(original))
    (refusal,) = outcome.declined
    assert reason in refusal.reason


def test_means_that_broadcast_along_the_wrong_axis_are_no_norm():
    body = CORE.replace("<axes", "<keepdims=0, axes") + " y = Identity(n)"
    assert "do not line up" in fused(graph(body, shape="8,8"))[1].declined[0].reason


def test_float64_is_declined():
    text = "g (double[B,8] x) => (double[B,8] y) { y = LayerNormalization(x, w) }"
    assert "float64" in fused(parse(text, w=np.ones(8)))[1].declined[0].reason


def test_a_reader_of_an_inner_shape_does_not_keep_the_old_nodes():
    model, _ = fused(graph(f"{TEXTBOOK} z = Shape(v)", outputs=", int64[3] z"))
    assert not nodes_of(model, "ReduceMean")


def test_the_input_may_have_no_known_rank():
    body = "k = Compress<axis=0>(whole, keep) x2 = Reshape(x, k) whole = Shape(x) keep = Cast<to=9>(whole) "
    model, _ = fused(graph(body + TEXTBOOK.replace("(x", "(x2")))
    assert ops(model)[-1] == "FusedLayerNorm"


@pytest.mark.parametrize("target", TARGETS)
def test_norms_in_branches_and_functions_are_found(target):
    branch = "() => (float[B,4,8] y) { y = local.Norm(x, w, b, two, eps) }"
    text = f"g (float[B,4,8] x, bool c) => (float[B,4,8] z) {{ z = If(c) <then_branch = a {branch}, "
    text += f'else_branch = b {branch}> }} <domain: "local", opset_import: ["": 13]> '
    text += f"Norm (x, w, b, two, eps) => (y) {{ {TEXTBOOK} }}"
    model, outcome = fused(parse(text, 13, **WEIGHTS), target)
    assert (len(outcome.rewrote), nodes_of(model, "Sqrt")) == (2, [])


@pytest.mark.parametrize(("target", "opset"), [("native", 17), ("plugin", 11)])
def test_old_opsets_are_raised_no_further_than_needed(target, opset):
    body = TEXTBOOK.replace("y = Add", "y = Softmax(a) a = Add")
    assert fused(graph(body, 9), target)[0].opset == opset


def test_an_opset_that_cannot_be_raised_is_a_refusal():
    resize = 'z = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(y, none, scales)'
    text = f"g (float[B,4,8] x) => (float[B,4,16] z) {{ {TEXTBOOK} {resize} }}"
    outcome = dry_run("fuse_layer_norm", parse(text, 11, **WEIGHTS, none=np.float32([]), scales=np.float32([1, 1, 2])))
    assert "needs opset 17" in outcome.declined[0].reason


def test_survey_leaves_the_model_alone():
    model = graph(TEXTBOOK)
    before = to_proto(model)
    assert len(dry_run("fuse_layer_norm", model).rewrote) == 1
    assert to_proto(model) == before


def test_finding_nothing_fails_with_what_nearly_matched():
    model = graph(TEXTBOOK.replace("Pow(c, two)", "Pow(c, three)"))
    with pytest.raises(InputError, match=r"(?s)found no LayerNorm.*nearly.*takes 3 where 2"):
        run_passes(model, [Step.of("fuse_layer_norm")], Context())
