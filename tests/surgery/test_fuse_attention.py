import numpy as np
import pytest

from tests.graphs import ops, parse
from tests.surgery.fusion.checks import BEYOND_OLD_ORACLE, TARGETS, fuse, nodes_of, normal
from trt_pipeline.graph.proto import to_proto
from trt_pipeline.surgery.fusion.rewriting import dry_run

LOWEST = float(np.finfo(np.float32).min)
NUMBERS = {"zero": 0, "one": 1, "c": 0.3, "low": LOWEST, "never": -np.inf, "old": -1e4, "mild": -2, "minus": -0.5}
INTEGERS = {"i0": 0, "i1": 1, "i2": 2, "a0": [0], "a1": [1], "a2": [2], "a3": [3], "a4": [4], "a23": [2, 3]}
WEIGHTS = (
    {name: np.float32(value) for name, value in NUMBERS.items()}
    | {name: np.int64(value) for name, value in INTEGERS.items()}
    | {"per_head": normal(2, 1, 1), "learned": normal(8, 8), "tril": np.tri(9, dtype=bool)[None, None]}
)
QKV = "float[B,2,L,8] q, float[B,2,S,8] k, float[B,2,S,4] v"
SELF = "float[B,2,L,8] q, float[B,2,L,8] k, float[B,2,L,4] v"
MASKED = f"{QKV}, bool[B,1,L,S] m"
BIASED = f"{QKV}, float[B,1,1,S] b"
PRODUCT = "kt = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, kt)"
FINISH = "w = Softmax(s) y = MatMul(w, v)"
GUARDED = "w = Softmax(s) bad = IsNaN(w) safe = Where(bad, zero, w) y = MatMul(safe, v)"
PLAIN = f"{PRODUCT} s = Mul(p, c) {FINISH}"
LENGTHS = "qs = Shape(q) ks = Shape(k) l = Gather(qs, i2) n = Gather(ks, i2)"
POSITIONS = f"{LENGTHS} r = Range(i0, l, i1) rows = Unsqueeze(r, a1) cols = Range(i0, n, i1)"
SQUARE = "qs = Shape(q) l = Gather(qs, a2) ll = Concat<axis=0>(l, l)"


def graph(body, inputs=QKV, outputs="float[B,2,L,4] y", opset=17, **weights):
    arrays = {name: np.asarray(values) for name, values in weights.items()}
    return parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, **WEIGHTS | arrays)


def fused(model, target="plugin", **options):
    return fuse("fuse_attention", model, target, **options)


def only_node(original, **options):
    """The plugin node, after checking that both targets rewrite the one block and leave nothing of it."""
    for target in TARGETS:
        model, outcome = fused(original, target, **options)
        assert (len(outcome.rewrote), outcome.declined) == (1, [])
        assert len(nodes_of(model, "Softmax")) == (target == "native")
    (node,) = nodes_of(model, "FusedAttention")
    query, key, value = (tensor.shape or [None] * 4 for tensor in node.inputs[:3])
    assert len(query) == len(key) == len(value) == len(node.outputs[0].shape) == 4
    return node


@pytest.mark.parametrize(
    ("body", "scale"),
    [
        (f"{PRODUCT} s = Identity(p)", 1),
        (f"{PRODUCT} s = Mul(c, p)", 0.3),
        (f"{PRODUCT} s = Div(p, c)", 1 / 0.3),
        ("a = Mul(q, c) kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(a, kt)", 0.3),
        ("a = Mul(k, c) kt = Transpose<perm=[0,1,3,2]>(a) s = MatMul(q, kt)", 0.3),
        ("a = Mul(q, c) kt = Transpose<perm=[0,1,3,2]>(k) b = Mul(kt, c) s = MatMul(a, b)", 0.09),
        (f"{PRODUCT} qs = Shape(q) d = Gather(qs, a3) f = Cast<to=1>(d) r = Sqrt(f) s = Div(p, r)", 8**-0.5),
        (f"{PRODUCT} top = ReduceMax<axes=[-1]>(p) s = Sub(p, top)", 1),
    ],
)
def test_the_scale_may_be_anywhere(body, scale):
    node = only_node(graph(f"{body} {FINISH}"))
    assert [tensor.name for tensor in (*node.inputs, *node.outputs)] == ["q", "k", "v", "y"]
    assert node.attrs["scale"] == pytest.approx(scale)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (BIASED, f"s = Add(b, p) {FINISH}"),
        (BIASED, f"s = Sub(p, b) {FINISH}"),
        (BIASED, f"a = Add(p, b) s = Mul(a, c) {FINISH}"),
        (f"{BIASED}, float[2,L,S] r", f"a = Add(p, r) s = Add(a, b) {FINISH}"),
        (f"{QKV}, float[S] b", f"s = Add(p, b) {FINISH}"),
        (MASKED, f"s = Where(m, low, p) {FINISH}"),
        (MASKED, f"s = Where(m, p, low) {FINISH}"),
        (MASKED, f"s = Where(m, p, old) {FINISH}"),
        (MASKED, f"s = Where(m, p, never) {GUARDED}"),
        (MASKED, f"b = Where(m, zero, never) s = Add(p, b) {GUARDED}"),
        (MASKED, f"b = Where(m, zero, never) a = Add(p, b) s = Max(a, low) {FINISH}"),
        (MASKED, f"a = Where(m, p, low) s = Mul(a, c) {FINISH}"),
        (MASKED, "s = Where(m, old, p) w = Softmax(s) z = Where(m, zero, w) y = MatMul(z, v)"),
        (MASKED, f"ps = Shape(p) all = Expand(m, ps) s = Where(all, low, p) {FINISH}"),
        (
            MASKED,
            f"f = Cast<to=1>(m) a = Mul(f, p) n = Not(m) h = Cast<to=1>(n) b = Mul(low, h) s = Add(a, b) {FINISH}",
        ),
        (f"{MASKED}, float[B,2,L,S] r", f"a = Add(p, r) s = Where(m, p2, low) p2 = Dropout(a) {FINISH}"),
        (f"{QKV}, float[8,S] r", f"relative = MatMul(q, r) s = Add(relative, p) {FINISH}"),
    ],
)
def test_masks_and_biases_become_one_bias(inputs, body):
    node = only_node(graph(f"{PRODUCT} {body}", inputs))
    assert (len(node.inputs), node.attrs["causal"]) == (4, 0)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (QKV, f"{POSITIONS} m = LessOrEqual(cols, rows) s = Where(m, p, low)"),
        (QKV, f"{POSITIONS} m = Less(rows, cols) b = Where(m, never, zero) s = Add(p, b)"),
        (SELF, f"{SQUARE} all = Expand(never, ll) b = Trilu(all, i1) s = Add(p, b)"),
        (SELF, f"{SQUARE} all = Expand(one, ll) t = Trilu<upper=0>(all) m = Equal(t, zero) s = Where(m, old, p)"),
        (SELF, f"{SQUARE} start = Sub(ll, ll) m = Slice(tril, start, ll, a23) s = Where(m, p, low)"),
        (SELF.replace("L", "9").replace("B", "1"), "s = Where(tril, p, low)"),
    ],
)
def test_a_causal_mask_becomes_the_flag(inputs, body):
    node = only_node(graph(f"{PRODUCT} {body} {FINISH}", inputs, "float[?,2,?,4] y"))
    assert (len(node.inputs), node.attrs["causal"]) == (3, 1)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (QKV, f"{POSITIONS} m = Less(cols, rows) s = Where(m, p, low)"),
        (QKV, f"{POSITIONS} m = GreaterOrEqual(cols, rows) s = Where(m, p, low)"),
        (QKV, f"{POSITIONS} later = Add(rows, i1) m = LessOrEqual(cols, later) s = Where(m, p, low)"),
        (QKV, f"{POSITIONS} m = Greater(cols, rows) b = Where(m, mild, zero) s = Add(p, b)"),
        (SELF, f"{SQUARE} all = Expand(never, ll) b = Trilu(all, i2) s = Add(p, b)"),
        (MASKED, f"{POSITIONS} t = LessOrEqual(cols, rows) a = Where(t, p, low) s = Where(m, a, low)"),
        (SELF.replace("L", "9"), "row = Slice(tril, a0, a1, a2) s = Where(row, p, low)"),
    ],
)
def test_a_mask_that_is_nearly_causal_stays_a_bias(inputs, body):
    node = only_node(graph(f"{PRODUCT} {body} {FINISH}", inputs, "float[?,2,?,4] y"))
    assert (len(node.inputs), node.attrs["causal"]) == (4, 0)


LAYOUTS = {
    "one head": (
        "float[B,L,8] q, float[B,S,8] k, float[B,S,4] v",
        f"kt = Transpose<perm=[0,2,1]>(k) s = MatMul(q, kt) {FINISH}",
        "float[B,L,4] y",
    ),
    "no batch": ("float[L,8] q, float[8,S] k, float[S,4] v", f"s = MatMul(q, k) {FINISH}", "float[L,4] y"),
    "five axes": (
        "float[B,3,2,L,8] q, float[B,3,2,8,S] k, float[B,3,2,S,4] v, float[2,L,S] b",
        f"p = MatMul(q, k) s = Add(p, b) {FINISH}",
        "float[B,3,2,L,4] y",
    ),
    "one key head": ("float[B,2,L,8] q, float[B,1,S,8] k, float[B,1,S,4] v", PLAIN, "float[B,2,L,4] y"),
    "shared queries": ("float[2,L,8] q, float[B,2,S,8] k, float[B,2,S,4] v", PLAIN, "float[B,2,L,4] y"),
    "a temperature for each head": (QKV, f"{PRODUCT} s = Div(p, per_head) {FINISH}", "float[B,2,L,4] y"),
    "a negative scale": (QKV, f"{PRODUCT} s = Mul(p, minus) {FINISH}", "float[B,2,L,4] y"),
    "einsum": (
        "float[L,B,2,8] q, float[S,B,2,8] k, float[S,B,2,4] v, bool[B,1,L,S] m",
        'p = Einsum<equation="jbnd,ibnd->bnij">(k, q) s = Where(m, p, low) w = Softmax(s) '
        'y = Einsum<equation="bnij,jbnd->ibnd">(w, v)',
        "float[L,B,2,4] y",
    ),
    "keys along the rows": (
        "float[B,2,8,L] q, float[B,2,S,8] k, float[B,2,4,S] v, float[S,1] b",
        "p = MatMul(k, q) s = Add(p, b) w = Softmax<axis=2>(s) y = MatMul(v, w)",
        "float[B,2,4,L] y",
    ),
    "transposed weights": (
        "float[B,2,L,8] q, float[B,2,S,8] k, float[B,2,4,S] v",
        f"{PRODUCT} w = Softmax(p) t = Transpose<perm=[0,1,3,2]>(w) y = MatMul(v, t)",
        "float[B,2,4,L] y",
    ),
    "heads in the batch": (
        "float[B,2,6,8] q4, float[B,2,8,6] k4, float[B,2,6,8] v4, float[B,1,1,6] b",
        "q = Reshape(q4, rows) k = Reshape(k4, columns) v = Reshape(v4, rows) p = MatMul(q, k) "
        f"h = Reshape(p, heads) a = Add(h, b) s = Reshape(a, flat) {FINISH}",
        "float[?,6,8] y",
    ),
    "queries merged with heads": (
        "float[B,12,8] q, float[B,8,6] k, float[B,6,4] v, float[B,2,1,6] b",
        f"p = MatMul(q, k) h = Reshape(p, heads) a = Add(h, b) s = Reshape(a, merged) {FINISH}",
        "float[B,12,4] y",
    ),
}
SHAPES = {"rows": [-1, 6, 8], "columns": [-1, 8, 6], "heads": [-1, 2, 6, 6], "flat": [-1, 6, 6], "merged": [0, 12, 6]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout):
    inputs, body, outputs = LAYOUTS[layout]
    only_node(graph(body, inputs, outputs, **SHAPES))


def test_the_native_form_keeps_a_layout_of_its_own():
    original = graph(*(LAYOUTS["heads in the batch"][part] for part in (1, 0, 2)), **SHAPES)
    assert to_proto(fused(original, "native")[0]).graph.node == to_proto(original).graph.node


def test_window_masks_are_not_repeated_for_each_image():
    body = "q = Reshape(x, windows) k = Transpose<perm=[0,1,3,2]>(q) p = MatMul(q, k) a = Add(p, relative) "
    body += "u = Reshape(a, apart) t = Add(u, shifts) s = Reshape(t, together) w = Softmax(s) y = MatMul(w, q)"
    shapes = {"windows": [-1, 2, 5, 8], "apart": [-1, 4, 2, 5, 5], "together": [-1, 2, 5, 5]}
    biases = {"relative": normal(2, 5, 5), "shifts": normal(1, 4, 1, 5, 5)}
    original = graph(body, "float[B,4,2,5,8] x", "float[?,2,5,8] y", **shapes, **biases)
    assert only_node(original).inputs[3].shape == [1, 8, 5, 5]


def test_batches_that_may_differ_are_broadcast():
    original = graph(PLAIN, QKV.replace("B,2,L", "One,2,L"))
    assert len(nodes_of(fused(original)[0], "Expand")) == 3


def test_layers_share_a_bias():
    second = "p2 = MatMul(y1, vt) vt = Transpose<perm=[0,1,3,2]>(v) s2 = Where(m, p2, low) w2 = Softmax(s2)"
    body = f"{PRODUCT} s = Where(m, p, low) w = Softmax(s) y1 = MatMul(w, v) {second} y = MatMul(w2, v)"
    assert ops(fused(graph(body, MASKED))[0]) == ["Where", "FusedAttention", "FusedAttention"]


@pytest.mark.parametrize(("fill", "kept"), [("low", False), ("never", True)])
def test_the_native_form_drops_a_nan_guard_that_can_do_nothing(fill, kept):
    model, _ = fused(graph(f"{PRODUCT} b = Where(m, zero, {fill}) s = Add(p, b) {GUARDED}", MASKED), "native")
    assert ("IsNaN" in ops(model)) == kept


def test_half_precision_with_a_wider_softmax():
    body = f"{PRODUCT} s = Cast<to=1>(p) f = Softmax(s) w = Cast<to=10>(f) y = MatMul(w, v)"
    original = graph(body, QKV.replace("float", "float16"), "float16[B,2,L,4] y")
    assert [tensor.name for tensor in only_node(original, limit=3e-3).inputs] == ["q", "k", "v"]


def test_a_half_precision_mask_shares_a_hidden_row_evenly():
    body = f"{PRODUCT} s = Where(m, p, fill) {FINISH}"
    inputs, fill = MASKED.replace("float", "float16"), np.finfo(np.float16).min
    only_node(graph(body, inputs, "float16[B,2,L,4] y", fill=fill), limit=3e-3)


CACHED = f"{QKV}, float[B,2,3,8] pk, float[B,2,3,4] pv"
PRESENT = "float[B,2,L,4] y, float[B,2,?,8] nk, float[B,2,?,4] nv"


@pytest.mark.parametrize(
    ("body", "inputs", "outputs"),
    [
        ("y = Attention(q, k, v)", QKV, "float[B,2,L,4] y"),
        ("y = Attention<scale=0.7, is_causal=1>(q, k, v)", QKV, "float[B,2,L,4] y"),
        pytest.param("y = Attention(q, k, v, m)", MASKED, "float[B,2,L,4] y", marks=BEYOND_OLD_ORACLE),
        ("y = Attention<is_causal=1>(q, k, v, b)", f"{QKV}, float[L,S] b", "float[B,2,L,4] y"),
        ("y = Attention(q, k, v)", QKV.replace("B,2,L", "B,6,L"), "float[B,6,L,4] y"),
        (
            "y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v)",
            "float[B,L,32] q, float[B,S,16] k, float[B,S,8] v",
            "float[B,L,16] y",
        ),
        ('y, nk, nv = Attention<is_causal=1>(q, k, v, "", pk, pv)', CACHED, PRESENT),
    ],
)
def test_the_attention_operator(body, inputs, outputs):
    only_node(graph(body, inputs, outputs, opset=23))


@pytest.mark.parametrize(
    ("body", "scale", "softcap"),
    [
        (f"{PRODUCT} s = Tanh(p) {FINISH}", 1, 1),
        (f"{PRODUCT} a = Div(p, c) t = Tanh(a) u = Mul(t, c) s = Add(u, b) {FINISH}", 1, 0.3),
        (f"{PRODUCT} a = Mul(p, per_head) t = Tanh(a) u = Add(t, b) s = Div(u, c) {FINISH}", 1 / 0.3, 1 / 0.3),
        pytest.param("y = Attention<softcap=2.0, scale=0.7, is_causal=1>(q, k, v, b)", 0.7, 2, marks=BEYOND_OLD_ORACLE),
    ],
)
def test_capped_scores(body, scale, softcap):
    node = only_node(graph(body, f"{QKV}, float[B,1,L,S] b", opset=23))
    assert (node.attrs["scale"], node.attrs["softcap"]) == pytest.approx((scale, softcap))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("body", "inputs", "outputs", "reason"),
    [
        (PLAIN, QKV, ", float[B,2,L,S] w", '"w" is an output'),
        (f"{PLAIN} z = Neg(p)", QKV, ", float[B,2,L,S] z", '"p" is also used by Neg'),
        (f"{PRODUCT} s = Relu(p) {FINISH}", QKV, "", "come from Relu"),
        (f"{PRODUCT} a = Add(p, b) s = Tanh(a) {FINISH}", BIASED, "", "already masked, shifted or capped"),
        (f"{PRODUCT} t = ReduceMax(p, a3) a = Sub(p, t) s = Tanh(a) {FINISH}", QKV, "", "already masked"),
        (f"{PRODUCT} a = Tanh(p) s = Tanh(a) {FINISH}", QKV, "", "already masked"),
        (f"{PRODUCT} a = Tanh(p) s = Mul(a, per_head) {FINISH}", QKV, "", "after they were masked, capped"),
        (f"{PRODUCT} s = Add(p, p) {FINISH}", QKV, "", "also one of its operands"),
        (f"{PRODUCT} s = Sub(b, p) {FINISH}", BIASED, "", "come from"),
        (f"{PRODUCT} s = Mul(p, b) {FINISH}", BIASED, "", "differs from key to key"),
        (f"{PRODUCT} s = Where(m, p, b) {FINISH}", f"{MASKED}, float[S] b", "", "with a tensor"),
        (f"{PRODUCT} w = Softmax<axis=2>(p) y = MatMul(w, v)", QKV, "", "not a sum of values over the keys"),
        (f"{PRODUCT} w = Softmax<axis=1>(p) y = MatMul(w, v)", QKV, "", "not a product of queries with the keys"),
        (f"{PRODUCT} w = Softmax(p) z = Where(m, w, zero) y = MatMul(z, v)", MASKED, "", "no mask hid"),
        (f"{PRODUCT} w = Softmax(p) z = Mul(w, b) y = MatMul(z, v)", BIASED, "", "after the softmax"),
        (f"{PRODUCT} t = ReduceMax<keepdims=1>(p, a2) s = Sub(p, t) {FINISH}", QKV, "", "not taken over the keys"),
        (
            f"{PRODUCT} s = Add(p, per_head) {FINISH}",
            "float[B,1,L,8] q, float[B,1,S,8] k, float[B,1,S,4] v",
            "",
            "larger shape",
        ),
        ("y = Attention<softcap=-2.0>(q, k, v)", QKV, "", "softcap"),
        ('y, "", "", z = Attention(q, k, v)', QKV, ", float[B,2,L,S] z", "used elsewhere"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(body, inputs, outputs, reason, target):
    original = graph(body, inputs, f"float[B,2,L,4] y{outputs}", opset=23)
    model, outcome = fused(original, target)
    assert (outcome.rewrote, ops(model)) == ([], ops(original))
    (refusal,) = outcome.declined
    assert reason in refusal.reason


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s = Where(m, p, mild)", "too high to hide"),
        ("a = Where(m, p, old) s = Add(a, b)", "another mask"),
        ("a = Add(p, b) s = Max(a, mild)", "at least -2"),
    ],
)
def test_what_no_bias_can_do_is_native_only(body, reason):
    original = graph(f"{PRODUCT} {body} {FINISH}", f"{MASKED}, float[S] b")
    assert len(fused(original, "native")[1].rewrote) == 1
    assert reason in fused(original)[1].declined[0].reason


def test_only_the_plugin_limits_the_head_size():
    model = graph(PLAIN, QKV.replace(",8]", ",129]"))
    before = to_proto(model)
    assert len(dry_run("fuse_attention", model).rewrote) == 1
    assert "head size is 129" in dry_run("fuse_attention", model, "plugin").declined[0].reason
    assert to_proto(model) == before


def test_an_old_softmax_over_several_axes_is_declined():
    assert "several axes" in fused(graph(PLAIN, opset=11))[1].declined[0].reason


@pytest.mark.parametrize("tail", ["y = Softmax(s)", "w = Softmax(s) y = MatMul(w, learned)"])
def test_a_classifier_is_not_mentioned(tail):
    outcome = dry_run("fuse_attention", graph(f"s = MatMul(x, learned) {tail}", "float[B,8] x", "float[B,8] y"))
    assert (outcome.rewrote, outcome.declined) == ([], [])
