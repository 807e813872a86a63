import numpy as np
import pytest

from tests.graphs import ops, parse, parse_proto
from tests.surgery.passes import edit, ints, noise
from trt_pipeline.errors import InputError
from trt_pipeline.graph.proto import from_proto

HALVE = """s = Shape(x) n = Gather(s, first) w = Gather(s, last) h = Div(w, two)
    t = Concat<axis=0>(n, two, h) y = Reshape(x, t)"""
SIZES = {"first": ints(0), "last": ints(-1), "two": ints(2)}


def test_folds_shape_arithmetic():
    edited = edit(parse(f"g (float[3,8] x) => (float[3,2,4] y) {{ {HALVE} }}", **SIZES), "simplify")
    assert ops(edited.model) == ["Reshape"]
    edited.run(x=noise(3, 8))


def test_folds_only_the_fixed_axes_of_a_dynamic_shape():
    edited = edit(parse(f"g (float[N,8] x) => (float[N,2,4] y) {{ {HALVE} }}", **SIZES), "simplify")
    assert ops(edited.model) == ["Shape", "Gather", "Concat", "Reshape"]
    edited.run(x=noise(5, 8))


def test_does_not_bake_in_a_stale_shape():
    text = "g (float[N,2] x) => (int64[2] y) <float[1,2] t> { i = Identity(x) t = Neg(i) s = Shape(t) y = Abs(s) }"
    assert edit(parse(text), "simplify").model.tensor("t").shape == ["N", 2]


def test_removes_idle_and_repeated_nodes():
    model = parse("""g (float[N,2,3] x) => (float[N,2,3] y, float[N,2,3] same) {
        a = Identity(x) b = Cast<to=1>(a) c = Dropout(b)
        d = Transpose<perm=[1,2,0]>(c) e = Transpose<perm=[2,0,1]>(d)
        p = Exp(e) q = Exp(x) y = Add(p, q) same = Identity(y) }""")
    edited = edit(model, "simplify")
    assert ops(edited.model) == ["Exp", "Add", "Identity"]
    edited.run(x=noise(4, 2, 3))


@pytest.mark.parametrize("condition", [True, False])
def test_keeps_only_the_branch_that_runs(condition):
    text = """g (float[2] x) => (float[2] y) { c = Not(k) r = If(c) <
        then_branch = t () => (float[2] a) { a = Neg(x) }, else_branch = e () => (float[2] b) { b = Abs(x) }>
        y = Exp(r) }"""
    edited = edit(parse(text, k=np.array(not condition)), "simplify")
    assert ops(edited.model) == ["Neg" if condition else "Abs", "Exp"]
    edited.run(x=noise(2))


def test_works_inside_subgraphs_and_keeps_functions_and_metadata():
    proto = parse_proto(
        """g (bool c, float[2] x) => (float[2] y) { t = local.Twice(x) y = If(c) <
            then_branch = t () => (float[2] a) { i = Identity(t) k = Neg(w) a = Mul(i, k) },
            else_branch = e () => (float[2] b) { b = Abs(t) }> }
        <domain: "local", opset_import: ["": 17]> Twice (p) => (q) { q = Add(p, p) }""",
        w=np.float32([1, 2]),
    )
    proto.metadata_props.add(key="names", value="cat")
    edited = edit(from_proto(proto), "simplify")
    assert [node.op for node in edited.model.graph.nodes[1].attrs["then_branch"].nodes] == ["Mul"]
    assert (edited.model.metadata, len(edited.model.header.functions)) == ({"names": "cat"}, 1)
    edited.run(c=np.array(True), x=noise(2))


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("d = DequantizeLinear(w, s) y = Mul(x, d)", {"w": np.int8([1]), "s": np.float32(2)}),
        ("a = RandomNormal<shape=[1]>() b = RandomNormal<shape=[1]>() y = Sum(x, a, b)", {}),
        ("e = Expand(w, s) y = Mul(x, e)", {"w": np.float32(1), "s": ints(1 << 20)}),
        ("e = Neg(w) y = Mul(x, e)", {"w": np.ones(1 << 20, np.float32)}),
    ],
    ids=["quantised", "random", "grows", "large"],
)
def test_leaves_alone(body, weights):
    with pytest.raises(InputError, match="found no node to fold"):
        edit(parse(f"g (float[1] x) => (float[?] y) {{ {body} }}", **weights), "simplify")
