import numpy as np
import pytest

from tests.graphs import assert_valid, parse, run
from trt_pipeline.graph.builder import Builder
from trt_pipeline.ops import expand_plugins
from trt_pipeline.ops.layer_norm import fused_layer_norm


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(("element", "dtype"), [("float", np.float32), ("float16", np.float16)])
@pytest.mark.parametrize(("axis", "rms", "biased"), [(-1, False, True), (1, False, False), (-2, True, True)])
def test_expansion_matches_the_formula(opset, element, dtype, axis, rms, biased):
    rng = np.random.default_rng(0)
    # Squares of these overflow FP16, so only FP32 statistics pass.
    x = (rng.normal(size=(2, 3, 5)) * 400 + 300).astype(dtype)
    scale, bias = rng.normal(size=(2, *x.shape[axis:])).astype(dtype)
    model = parse(f"g ({element}[B,3,5] x) => ({element}[B,3,5] y) {{ y = Identity(x) }}", opset)
    g = Builder(model, "norm")
    weights = [g.constant(scale.ravel()), g.constant(bias.ravel()) if biased else None]
    norm = fused_layer_norm(g, g.wrap(model.tensor("x")), *weights, axis=axis, epsilon=1e4, rms=rms)
    g.replace(model.tensor("y"), norm)
    model.tidy()
    assert expand_plugins(model) == 1
    assert_valid(model)

    axes = tuple(range(axis % 3, 3))
    centred = x.astype(np.float64) - (0 if rms else x.mean(axes, keepdims=True, dtype=np.float64))
    expected = centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 1e4) * scale + bias * biased
    actual = run(model, x=x)["y"]
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expected, atol=8 * np.finfo(dtype).eps)
