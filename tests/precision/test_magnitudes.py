import numpy as np
import pytest

from tests.graphs import parse
from tests.precision.lowering import W, X, lower, normal


def around(middle, **weights):
    """`middle` computes `b` from `a`, between two layers."""
    text = f"g (float[4,32] x) => (float[4,32] y) {{ a = MatMul(x, w)  {middle}  y = MatMul(b, w) }}"
    return parse(text, w=W, **{name: np.asarray(value, np.float32) for name, value in weights.items()})


@pytest.mark.parametrize(("headroom", "kept"), [(1, set()), (4, {"s", "b"})])
def test_headroom_covers_inputs_larger_than_the_samples(headroom, kept):
    x = X * 180 / np.abs(X @ W).max()
    result = lower(around("s = Mul(a, a)  b = Sqrt(s)"), {"x": x}, headroom=headroom)
    assert result.kept.keys() == kept
    assert (result.error(x=x * 2) < 2e-3) == bool(kept)


def test_every_batch_counts():
    result = lower(around("s = Mul(a, a)  b = Sqrt(s)"), {"x": X}, {"x": X * 300}, {"x": X})
    assert "overflows FP16" in result.kept["s"]


def test_values_that_would_vanish_stay_fp32():
    result = lower(around("s = Mul(a, k)  t = Relu(s)  b = Div(t, k)", k=1e-7), {"x": X})
    assert result.kept.keys() == {"s", "t", "b"}


@pytest.mark.parametrize(
    "middle", ["b = Add(a, k)", "s = Mul(a, k)  b = Add(a, s)", "s = Mul(a, k)  t = Identity(s)  b = Softmax(t)"]
)
def test_a_tiny_bias_branch_or_logit_is_no_reason_for_fp32(middle):
    assert not lower(around(middle, k=normal(32, scale=1e-7)), {"x": X}).kept


@pytest.mark.parametrize("guard", ["d = Add(t, eps)", "d = Clip(t, eps)", "e = Max(t, eps)  d = Sqrt(e)"])
def test_an_epsilon_still_guards_against_a_zero_that_no_sample_had(guard):
    result = lower(around(f"t = Abs(a)  {guard}  b = Div(a, d)", eps=1e-9), {"x": X})
    assert result.error(x=X * 0) == 0


def test_an_exponential_gets_its_headroom_in_the_exponent():
    result = lower(around("e = Exp(a)  d = Add(e, one)  b = Log(d)", one=1), {"x": X * 2})
    assert result.error(x=X * 7) < 2e-3


def test_bounds_at_the_edge_of_fp32_are_no_reason_for_fp32():
    assert not lower(around("b = Clip(a, low, high)", low=-3.4e38, high=3.4e38), {"x": X}).kept


def test_a_fill_value_that_no_sample_selects_stays_finite():
    middle = "out = Less(a, limit)  f = Where(out, fill, a)  t = Identity(f)  b = Div(t, size)"
    result = lower(around(middle, limit=-50, fill=-1e5, size=100), {"x": X})
    assert result.error(x=X * 100) < 2e-3


def test_large_angles_stay_fp32():
    result = lower(around("angle = Mul(a, k)  b = Sin(angle)", k=20), {"x": X}, tolerance=2e-2)
    assert result.kept.keys() == {"angle", "b"}


def test_bf16_has_the_range_of_fp32():
    assert not lower(around("s = Mul(a, a)  b = Sqrt(s)"), {"x": X * 1e6}, type="bf16", tolerance=2e-2).kept
