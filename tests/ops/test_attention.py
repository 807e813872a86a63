import numpy as np
import pytest
from scipy.special import softmax

from tests.graphs import assert_valid, parse, run
from trt_pipeline.graph.builder import Builder
from trt_pipeline.ops import expand_plugins
from trt_pipeline.ops.attention import fused_attention


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(("element", "dtype"), [("float", np.float32), ("float16", np.float16)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("softcap", [0, 0.5])
def test_expansion_matches_the_formula(opset, element, dtype, causal, biased, softcap):
    rng = np.random.default_rng(0)
    shapes = {"q": (2, 3, 4, 8), "k": (2, 3, 6, 8), "v": (2, 3, 6, 5), "bias": (2, 1, 4, 6)}
    feeds = {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}
    feeds["bias"][0, 0, 2] = feeds["bias"][1, 0, :, 1] = -np.inf
    inputs = ", ".join(f"{element}{list(shape)} {name}" for name, shape in shapes.items())
    model = parse(f"g ({inputs}) => ({element}[2,3,4,5] y) {{ y = Identity(v) }}", opset)
    g = Builder(model, "attention")
    operands = [g.wrap(tensor) for tensor in model.graph.inputs][: 3 + biased]
    result = fused_attention(g, *operands, scale=0.3, causal=causal, softcap=softcap)
    assert result.tensor.shape == [2, 3, 4, 5]
    g.replace(model.tensor("y"), result)
    model.tidy()
    assert expand_plugins(model) == 1
    assert_valid(model)

    q, k, v, bias = (array.astype(np.float64) for array in feeds.values())
    products = 0.3 * q @ k.swapaxes(2, 3)
    scores = (softcap * np.tanh(products / softcap) if softcap else products) + (bias if biased else 0)
    scores = np.where(np.tri(4, 6, dtype=bool) | (not causal), scores, -np.inf)
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(softmax(scores, axis=3)) @ v
    actual = run(model, **feeds)["y"]
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expected, atol=8 * np.finfo(dtype).eps)
    assert actual[0, :, 2].any() != biased
