import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import parse
from trt_pipeline.graph import sizes
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.sizes import Size
from trt_pipeline.oracle.session import Session

B, L = Size(("B",)), Size(("L",))
INTEGERS = {"zero": [0], "one": [1], "two": [2], "four": [4], "rest": [-1], "i0": 0, "i1": 1}
INTEGERS |= {"five": [5], "pairs": [-1, 2], "first": [-99]}
SIZES = "s = Shape(x) b = Gather(s, zero) l = Gather(s, one) c = Gather(s, two)"


def shape_of_y(body):
    weights = {name: np.int64(value) for name, value in INTEGERS.items()} | {"table": np.zeros((1, 99, 24), "f")}
    model = parse(f"g (float[B,L,24] x) => (float[] y) {{ {SIZES} {body} }}", 13, **weights)
    return Facts(model)[model.tensor("y")].shape


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("t = Concat<axis=0>(b, l, four, rest) y = Reshape(x, t)", (B, L, 4, 6)),
        ("d = Div(c, four) t = Concat<axis=0>(zero, rest, d) y = Reshape(x, t)", (B, sizes.product([4, L]), 6)),
        ("n = Mul(b, l) t = Concat<axis=0>(n, rest) y = Reshape(x, t)", (sizes.product([B, L]), 24)),
        ("p = Slice(table, zero, l, one) y = Add(p, x)", (B, L, 24)),
        ("n = Gather(s, i1) r = Range(i0, n, i1) u = Unsqueeze(r, one) y = Cast<to=1>(u)", (L, 1)),
        ("y = Concat<axis=1>(x, x)", (B, sizes.product([2, L]), 24)),
        ('y = Einsum<equation="...id,...jd->...ij">(x, x)', (B, L, L)),
        ("t = Concat<axis=0>(rest, l) e = Equal(t, rest) u = Where(e, one, t) y = Expand(i0, u)", (1, L)),
        (
            "m = Mod(c, five) t = Concat<axis=0>(zero, m, zero, zero, zero, zero) r = Reshape(t, pairs) "
            "f = Slice(r, rest, first, zero, rest) u = Transpose(f) p = Reshape(u, rest) y = Pad(x, p)",
            (B, L, 28),
        ),
        ("y = Transpose<perm=[0,5,1]>(x)", None),
    ],
)
def test_shapes_follow_the_arithmetic(body, shape):
    assert shape_of_y(body) == shape


def test_what_may_differ_is_not_called_equal():
    assert shape_of_y("y = Slice(table, zero, l, one)")[1] != L
    assert sizes.broadcast([B], [L])[0] not in (B, L)
    assert sizes.product([2, sizes.quotient(L, 2)]) != L
    model = parse("g (float[?,?] x) => (float[] y) { y = Neg(x) }")
    rows, columns = Facts(model)[model.tensor("y")].shape
    assert rows != columns


def test_data_is_not_taken_for_sizes():
    model = parse("g (int64[4] ids) => (bool[4] y) { y = Equal(ids, pad) }", pad=np.int64(-1))
    assert Facts(model).constant(model.tensor("y")) is None


def test_a_stale_recorded_size_is_not_believed():
    model = parse("g (float[B,4] x) => (float[1,4] y) { y = Neg(x) }")
    assert Facts(model)[model.tensor("y")].shape == (B, 4)


OPERATIONS = [
    (sizes.add, int.__add__),
    (sizes.subtract, int.__sub__),
    (sizes.quotient, lambda a, b: math.trunc(a / b)),
    (lambda a, b: sizes.product([a, b]), int.__mul__),
]


@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 99), st.integers(0, 99)), max_size=8))
def test_equal_symbols_have_equal_values(steps):
    known = [(B, 7), (L, 10), (2, 2), (4, 4)]
    for (symbolic, concrete), *picks in steps:
        (left, a), (right, b) = (known[pick % len(known)] for pick in picks)
        if b:
            known.append((symbolic(left, right), concrete(a, b)))
    values = {}
    for dim, value in known:
        assert values.setdefault(dim, dim if isinstance(dim, int) else value) == value


@pytest.mark.parametrize("name", ["bert.torchscript", "gpt2.dynamo", "mobilevit.torchscript"])
def test_every_fact_holds_in_a_real_run(test_data, name):
    folder = test_data / "transformers"
    model = load_model(folder / f"{name}.onnx")
    facts, computed = Facts(model), [tensor for node in model.graph.nodes for tensor in node.outputs]
    session = Session(model, [tensor.name for tensor in computed], threads=1)
    actual = session.run(dict(np.load(folder / f"{name.split('.')[0]}.npz")))
    symbols = {}
    for tensor in computed:
        fact, values = facts[tensor], actual[tensor.name]
        assert fact.dtype == values.dtype
        for dim, size in zip([*fact.shape, *(fact.items or ())], [*values.shape, *values.flat], strict=False):
            assert (symbols.setdefault(dim, size) if isinstance(dim, Size) else dim) == pytest.approx(size)
        assert len(fact.shape) == values.ndim
