import numpy as np
import pytest

from tests.graphs import parse
from tests.precision.lowering import W, X, lower, normal


def after_a_layer(tail, **weights):
    """`tail` computes `y` from the layer's result `a`."""
    text = f"g (float[4,32] x) => (float[4,32] y) {{ a = MatMul(x, w)  {tail} }}"
    return parse(text, w=W, **{name: np.asarray(value, np.float32) for name, value in weights.items()})


@pytest.mark.parametrize(
    "tail",
    [
        "p = Softmax(a)  l = Log(p)",
        "m = Abs(a)  n = Neg(m)  p = Exp(n)  l = Log(p)",
        "p = Softmax(a)  t = Transpose(p)  u = Transpose(t)  l = Log(u)",
        "p = Softmax(a)  q = Mul(p, p)  l = Log(q)",
        "p = Softmax(a)  l = Pow(p, tenth)",
    ],
)
def test_small_probabilities_reach_a_logarithm_even_if_no_sample_had_them(tail):
    result = lower(after_a_layer(f"{tail}  y = MatMul(l, w)", tenth=0.1), {"x": X * 2})
    assert result.record.weight_coverage > 0.99
    assert result.error(x=X * 10) < 2e-3


def test_the_complement_of_a_probability_keeps_its_digits():
    result = lower(after_a_layer("p = Sigmoid(a)  q = Sub(one, p)  l = Log(q)  y = MatMul(l, w)", one=1), {"x": X * 4})
    assert result.kept.keys() == {"p", "q", "l"}


def test_a_log_mel_floor_keeps_the_spectrum_in_fp32_and_later_layers_narrow():
    tail = "power = Mul(a, a)  mel = MatMul(power, bank)  m = Max(mel, floor)  l = Log(m)  y = MatMul(l, w)"
    loud_and_quiet = X * np.array([[1], [1], [1e-2], [1e-3]], np.float32)
    result = lower(after_a_layer(tail, bank=np.abs(normal(32, 32, scale=1e-3)), floor=1e-10), {"x": loud_and_quiet})
    assert result.kept.keys() == {"a", "power", "mel", "m", "l"}


def test_a_quotient_of_tiny_values_stays_fp32():
    tail = "s = Mul(a, a)  d = Add(s, s)  r = Div(s, d)  y = MatMul(r, w)"
    result = lower(after_a_layer(tail), {"x": X * np.array([[1], [1], [1], [1e-4]], np.float32)})
    assert result.kept.keys() == {"s", "d", "r"}


@pytest.mark.parametrize(
    "tail",
    [
        "p = Softmax(a)  q = Add(p, floor)  l = Log(q)",
        "p = Sigmoid(a)  q = Clip(p, floor)  l = Log(q)",
        "p = Softmax(a)  l = Sqrt(p)",
        "l = LogSoftmax(a)",
    ],
)
def test_a_floor_that_fp16_holds_needs_no_fp32(tail):
    assert not lower(after_a_layer(f"{tail}  y = MatMul(l, w)", floor=1e-3), {"x": X * 5}).kept
