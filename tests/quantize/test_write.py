import numpy as np
import pytest

from tests.graphs import ops, run
from tests.precision.lowering import normal
from tests.quantize.quantising import error, graph, quantised, uneven
from trt_pipeline.oracle.session import Session
from trt_pipeline.quantize.work import measure_work

IMAGE, TOKENS = (2, 8, 9, 9), (2, 20, 8)
#: The input's shape, the layer, its weights' shape, their number of scales, and the multiplications.
LAYERS = [
    (IMAGE, "y = Conv<pads=[1,1,1,1]>(x, w, b)", (6, 8, 3, 3), 6, 2 * 81 * 432),
    (IMAGE, "y = Conv<group=2, strides=[2,2], dilations=[2,2]>(x, w)", (6, 4, 3, 3), 6, 2 * 9 * 216),
    (IMAGE, 'y = Conv<group=8, auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', (8, 1, 2, 2), 8, 2 * 25 * 32),
    (IMAGE, "n = Neg(b)  y = Conv(x, w, n)", (6, 8, 1, 1), 6, 2 * 81 * 48),
    ((2, 8, 30), "y = Conv<pads=[2,0]>(x, w, b)", (6, 8, 3), 6, 2 * 30 * 144),
    (IMAGE, "y = ConvTranspose<strides=[2,2]>(x, w, b)", (8, 6, 2, 2), 6, 2 * 81 * 192),
    (IMAGE, "y = ConvTranspose<group=2>(x, w, b)", (8, 3, 3, 3), 3, 2 * 81 * 216),
    (TOKENS, "y = MatMul(x, w)", (8, 6), 6, 40 * 48),
    (TOKENS, "t = Transpose(w)  p = MatMul(x, t)  y = Add(b, p)", (6, 8), 6, 40 * 48),
    ((40, 8), "y = Gemm<transB=1>(x, w, b)", (6, 8), 6, 40 * 48),
    ((40, 8), "y = Gemm(x, w)", (8, 6), 6, 40 * 48),
]


def samples(shape, count=8):
    return [normal(*shape, seed=seed) + 1 for seed in range(count)]


@pytest.mark.parametrize(("type_name", "limit"), [("int8", 0.015), ("fp8", 0.05)])
@pytest.mark.parametrize(("shape", "layer", "weights", "scales", "multiplications"), LAYERS)
def test_each_kind_of_layer(shape, layer, weights, scales, multiplications, type_name, limit):
    model = graph(shape, layer, w=normal(*weights), b=normal(6))
    *seen, new = samples(shape, 9)
    result = quantised(model, seen, type=type_name)
    if type_name == "fp8" and ("group" in layer or "ConvTranspose" in layer):  # TensorRT has no kernel for these
        assert "QuantizeLinear" not in ops(result)
        return
    assert 1e-4 < error(model, result, new) < limit
    restorers = [node for node in result.graph.nodes if node.op == "DequantizeLinear"]
    assert sorted(node.inputs[1].values.size for node in restorers) == [1, scales]
    assert not any(node.inputs[2].values.astype(np.float32).any() for node in restorers)
    assert [work.multiplications for work in measure_work(model, {"x": new}, 1).values()] == [multiplications]


def test_siblings_and_a_residual_share_one_pair():
    body = "a = Conv(x, w)  b = Conv(x, w)  c = Add(a, x)  y = Mul(b, c)"
    model = graph(IMAGE, body, w=normal(8, 8, 1, 1))
    seen = [x * uneven(8)[:, None, None] for x in samples(IMAGE)]
    result = quantised(model, seen)
    assert ops(result).count("QuantizeLinear") == 1
    assert len(result.tensor("x").outputs) == 1
    assert error(model, result, seen[0]) < 0.02


def depthwise(extra=""):
    scales = uneven(8)[:, None, None, None]
    body = f"a = Conv(x, w, b)  r = Relu(a)  d = Conv<group=8, pads=[1,1,1,1]>(r, v)  {extra or 'y = Identity(d)'}"
    return graph(IMAGE, body, w=normal(8, 8, 1, 1) * scales, b=uneven(8), v=normal(8, 1, 3, 3) / scales)


def test_uneven_channels_are_equalised_inside_the_layer_before():
    model, (*seen, new) = depthwise(), samples(IMAGE, 9)
    result = quantised(model, seen)
    assert error(model, result, new) < error(model, quantised(model, seen, equalize=False), new) / 3
    assert ops(result)[ops(result).index("Relu") + 1] == "QuantizeLinear"
    assert "r" not in result.tensors()  # its values have changed


def test_a_tensor_that_others_read_keeps_its_values():
    model, (*seen, new) = depthwise("y = Mul(d, r)"), samples(IMAGE, 9)
    result = quantised(model, seen)
    assert "r" in result.tensors()
    assert error(quantised(model, seen, equalize=False), result, new) == 0


def test_a_norm_takes_the_factors_and_shifts_of_its_outliers():
    scales = uneven(8)
    body = "n = LayerNormalization(x, gain, offset)  y = MatMul(n, w)"
    weights = {"gain": scales, "offset": 8 * scales, "w": normal(8, 6) / scales[:, None]}
    model, (*seen, new) = graph(TOKENS, body, **weights), samples(TOKENS, 9)
    result = quantised(model, seen)
    assert not {"Mul", "Sub"} & set(ops(result))
    assert error(model, result, new) < error(model, quantised(model, seen, equalize=False), new) / 10


@pytest.mark.parametrize("type_name", ["int8", "fp8"])
def test_zeros_stay_exact_when_centred(type_name):
    model = graph(TOKENS, "y = MatMul(x, w)", w=normal(8, 6))
    seen = [np.where(x > 1, x + 4, 0) for x in samples(TOKENS)]
    result = quantised(model, seen, type=type_name)
    assert "Sub" in ops(result)
    restored = next(node.inputs[0].name for node in result.graph.nodes if node.op == "MatMul")
    rounded = next(node.inputs[0].name for node in result.graph.nodes if node.op == "QuantizeLinear")
    found = Session(result, [rounded, restored], literal=True).run({"x": np.zeros(TOKENS, np.float32)})
    np.testing.assert_allclose(found[restored], found[rounded], rtol=1e-3)  # shifts are stored in FP16


def test_an_input_that_is_always_zero_stays_finite():
    model = graph(TOKENS, "y = MatMul(x, w)", w=normal(8, 6) * (np.arange(6) > 0).astype(np.float32))
    zeros = np.zeros(TOKENS, np.float32)
    assert not run(quantised(model, [zeros, zeros]), x=zeros)["y"].any()
