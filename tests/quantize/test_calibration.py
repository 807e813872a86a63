import tracemalloc
from collections.abc import Sequence

import numpy as np
import pytest

from tests.graphs import run
from tests.precision.lowering import normal
from tests.quantize.quantising import fit, graph, quantised
from trt_pipeline.errors import InputError
from trt_pipeline.quantize.calibrate import calibrate
from trt_pipeline.quantize.grid import GRIDS
from trt_pipeline.quantize.layers import as_layer, group_by_source
from trt_pipeline.quantize.noise import Tails
from trt_pipeline.quantize.statistics import Distribution

W = normal(64, 16)
LINEAR = graph(("N", 64), "y = MatMul(x, w)", w=W)


def sites(model):
    return group_by_source(model, [as_layer(model.graph.nodes[0])])


@pytest.mark.parametrize(
    "attrs",
    [
        "pads=[2,0,1,1], strides=[2,1]",
        "dilations=[2,1]",
        'auto_pad="SAME_LOWER"',
        'auto_pad="SAME_UPPER", strides=[2,2]',
    ],
)
def test_windows_are_those_of_the_convolution(attrs):
    model, x = graph((2, 4, 7, 8), f"y = Conv<group=2, {attrs}>(x, w)", w=normal(6, 2, 2, 3)), normal(2, 4, 7, 8) + 1
    [site] = sites(model)
    moments, y = calibrate(model, [site], [], [{"x": x}], 1)[0][site.name].of(site.layers[0]), run(model, x=x)["y"]
    rows = site.layers[0].matrix.reshape(2, 3, -1)
    np.testing.assert_allclose(np.einsum("gok,gk->go", rows, moments.mean).ravel(), y.mean(axis=(0, 2, 3)), atol=1e-4)
    variances = np.einsum("goi,gij,goj->go", rows, moments.covariance, rows)
    np.testing.assert_allclose(variances.ravel(), y.var(axis=(0, 2, 3)), rtol=1e-4)


def test_memory_does_not_grow_with_the_samples():
    class Made(Sequence):
        def __init__(self, count):
            self.numbers = range(count)

        def __len__(self):
            return len(self.numbers)

        def __getitem__(self, index):
            return {"x": normal(512, 64, seed=self.numbers[index])}

    def peak(count):
        tracemalloc.start()
        calibrate(LINEAR, sites(LINEAR), [], Made(count), 1)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(60) < 1.2 * peak(6)


def test_the_histogram_tells_what_is_clipped_and_what_rounds_to_zero():
    values, seen = normal(1, 4, 2000) ** 3, Distribution(4)
    seen.add(values, np.random.default_rng(0))
    ends = np.float32([[0.25] * 4, [2] * 4])
    sizes, limits = np.abs(values), ends[..., None]
    np.testing.assert_allclose(Tails(seen).below(ends), np.mean(sizes**2 * (sizes < limits), axis=2), rtol=0.05)
    np.testing.assert_allclose(
        Tails(seen).beyond(-ends, ends), np.mean((sizes - limits).clip(0) ** 2, axis=2), rtol=0.1
    )


def test_an_outlier_is_clipped_hard_only_if_the_output_hardly_depends_on_it():
    batches = [normal(2048, 64, seed=seed) for seed in range(4)]
    for batch in batches:
        batch[0, 0] = 40

    def reach(gain, method):
        weights = np.concatenate([W[:1] * np.float32(gain), W[1:]])
        model = graph(("N", 64), "y = MatMul(x, w)", w=weights)
        return 127 * fit(model, batches, method=method, equalize=False).fitted[0].activation.scale

    assert 4 < reach(0.01, "mse") < 10
    assert reach(1, "mse") == pytest.approx(40 * 2**-0.25, rel=1e-3)  # the next clip down rounds fewer values to zero
    assert reach(0.01, "max") == pytest.approx(40, rel=1e-3)


@pytest.mark.parametrize("type_name", GRIDS)
def test_weights_are_rounded_better_than_to_the_nearest(type_name):
    x = normal(2000, 8) @ normal(8, 64) + normal(2000, 64, scale=0.1)
    [[weights]] = [one.weights for one in fit(LINEAR, [x[:500], x[500:1000]], type=type_name, equalize=False).fitted]
    nearest = GRIDS[type_name].round(W / weights.scales)
    ours, plain = (
        np.linalg.norm(x[1000:] @ (q.astype(np.float32) * weights.scales - W)) for q in (weights.values, nearest)
    )
    assert ours < 0.6 * plain


def test_fp8_finds_the_scale_that_suits_a_channel():
    exact = GRIDS["fp8"].round(np.clip(W, -1.25, 1.25))  # scaled to reach 448, these would no longer be on the grid
    model, x = graph(("N", 64), "y = MatMul(x, w)", w=exact), normal(2000, 64)
    [[weights]] = [one.weights for one in fit(model, [x], type="fp8", equalize=False).fitted]
    usual = np.abs(exact).max(axis=0) / 448
    rounded = weights.values.astype(np.float32) * weights.scales, GRIDS["fp8"].round(exact / usual) * usual
    ours, plain = (np.linalg.norm(values - exact) for values in rounded)
    assert ours < 0.7 * plain


def test_the_bias_takes_back_the_mean_error():
    x = normal(4000, 64) + 3
    difference = run(quantised(LINEAR, [x], type="fp8"), x=x)["y"] - x @ W
    [[weights]] = [one.weights for one in fit(LINEAR, [x], type="fp8").fitted]
    assert np.abs(difference.mean(axis=0)).mean() < 0.2 * np.abs(weights.correction).mean()


def test_a_sample_that_is_not_finite_is_named():
    with pytest.raises(InputError, match='"x" is not finite on the samples'):
        fit(LINEAR, [np.full((4, 64), np.nan, np.float32)])
