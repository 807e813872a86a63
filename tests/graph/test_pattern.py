import numpy as np
import pytest

from tests.graphs import parse
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.pattern import Matcher, NearMiss, op, scalar, tensor

x, y = tensor("x"), tensor("y")


def matcher_for(body, outputs=""):
    signature = f"(float[2] a, float[2] b, bool c) => (float[2] out{outputs})"
    model = parse(f"g {signature} {{ {body} }}", two=np.float32(2), no=np.array(False))
    return Matcher(model, Facts(model)), model.tensor("out")


def bound(pattern, body):
    matcher, result = matcher_for(body)
    return [{key: found.name for key, found in match.bound.items()} for match in matcher.matches(pattern, result)]


def test_only_commutative_operators_match_in_either_order():
    assert bound(-x * y, "n = Neg(a) out = Mul(b, n)") == [{"x": "a", "y": "b"}]
    assert bound(-x / y, "n = Neg(a) out = Div(b, n)") == []


def test_a_name_stands_for_one_tensor():
    assert bound(x - x, "out = Sub(a, a)") == [{"x": "a"}]
    assert bound(x - x, "out = Sub(a, b)") == []


def test_alternatives_and_optional_steps():
    pattern = (x**2 | op("Abs", x)).then_maybe(lambda inner: -inner)
    for body in ("out = Pow(a, two)", "out = Abs(a)", "m = Abs(a) out = Neg(m)"):
        assert bound(pattern, body) == [{"x": "a"}]
    assert bound(pattern, "out = Neg(a)") == []


@pytest.mark.parametrize(
    "constant", ["k = Identity(two)", "k = Constant<value_float=2.0>()", "k = Div(f, two) f = Add(two, two)"]
)
def test_a_constant_may_be_an_initialiser_a_node_or_a_calculation(constant):
    assert bound(x**2, f"{constant} out = Pow(a, k)") == [{"x": "a"}]
    assert bound(x**3, f"{constant} out = Pow(a, k)") == []
    assert bound(x ** scalar(), "out = Pow(a, b)") == []


@pytest.mark.parametrize(
    ("between", "matches"),
    [
        ("m = Identity(n)", True),
        ("h = Cast<to=10>(n) m = Cast<to=1>(h)", True),
        ("m = Dropout(n, two, no)", True),
        ("m = Dropout(n, two, c)", False),
        ("i = Cast<to=6>(n) m = Cast<to=1>(i)", False),
    ],
)
def test_only_nodes_that_pass_a_value_on_are_skipped(between, matches):
    assert bool(bound(op("Abs", -x), f"n = Neg(a) {between} out = Abs(m)")) == matches


def test_a_miss_says_how_far_it_got():
    matcher, result = matcher_for("n = Relu(a) m = Neg(n) out = Abs(m)")
    miss = NearMiss()
    assert not list(matcher.matches(op("Abs", -op("Exp", x)), result, miss))
    assert [node.op for node in miss.partial.nodes] == ["Abs", "Neg"]
    assert miss.reason == 'it takes Relu "Relu_0" where Exp would be'


BRANCHES = "then_branch = t () => (float[2] n) {}, else_branch = e () => (float[2] v) { v = Neg(b) }"


@pytest.mark.parametrize(
    ("extra", "outputs", "reason"),
    [
        ("", "", None),
        ("z = Shape(n)", ", int64[1] z", None),
        ("z = Exp(n)", ", float[2] z", 'its inner tensor "n" is also used by Exp "Exp_2"'),
        ("", ", float[2] n", 'its inner tensor "n" is an output of the graph'),
        (f"z = If(c) <{BRANCHES}>", ", float[2] z", 'its inner tensor "n" is captured by a subgraph, in "Identity"'),
    ],
)
def test_an_inner_tensor_must_have_no_other_use(extra, outputs, reason):
    matcher, result = matcher_for(f"n = Neg(a) out = Abs(n) {extra}", outputs)
    assert matcher.obstacle(matcher.first(op("Abs", -x), result).nodes, result) == reason
