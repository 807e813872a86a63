"""The pass as a whole, and its small rules."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from tests.graphs import ops
from tests.surgery.optimize.nets import Net, optimize
from trt_pipeline import run
from trt_pipeline.errors import CheckFailed
from trt_pipeline.graph.io import save_model
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.optimize import convolution, rules
from trt_pipeline.surgery.passes.optimize import RULE_NAMES


def branches():
    n = Net("B", 8, 6, 6)
    return n.giving(n.conv(n.x, 8, (3, 3)) + n.conv(n.x, 8))


def test_every_rule_is_applied_and_documented():
    assert sorted(RULE_NAMES) == sorted(path.stem for path in Path(rules.__file__).parent.glob("[a-z]*.py"))
    page = (Path(__file__).parents[3] / "docs/optimize.md").read_text()
    assert [name for name in RULE_NAMES if f"| `{name}` |" not in page] == []


def test_skip_leaves_a_rule_out():
    assert optimize(branches()).record.details == {"merge_branches": 1}
    assert not optimize(branches(), skip=["merge_branches"]).record.rewrote
    with pytest.raises(ValidationError, match=r'no rule "merge_branch".*merge_branches'):
        optimize(branches(), skip="merge_branch")


def test_check_notices_a_wrong_rewrite(tmp_path, monkeypatch):
    right = convolution.Convolution.scaled
    monkeypatch.setattr(convolution.Convolution, "scaled", lambda *given: replace(right(*given), bias=np.zeros(8)))
    save_model(branches(), tmp_path / "model.onnx")
    recipe = {"source": {"onnx": tmp_path / "model.onnx"}, "batch": 2, "surgery": ["optimize"], "precision": "fp32"}
    with pytest.raises(CheckFailed, match="surgery"):
        run(Recipe.model_validate(recipe), tmp_path / "out", until="check")


def squeeze_and_excite(n, pool):
    x = n.op("HardSwish", n.conv(n.x, 96, (3, 3), group=96))
    gate = n.op("HardSigmoid", n.conv(n.op("Relu", n.conv(pool(x), 24)), 96))
    return n.giving(n.conv(x * gate, 40))


@pytest.mark.parametrize("keepdims", [False, True])
def test_a_mean_over_pixels(keepdims):
    n = Net("B", 4, "H", "W", opset=18)
    result = optimize(n.giving(n.reduce("Mean", n.silu(n.conv(n.x, 8)), -1, -2, keepdims=keepdims)))
    assert result.record.details == {"channels_last_mean": 1}


def test_a_mean_is_left_for_classic_tensorrt_and_over_other_axes():
    n = Net("B", 96, 8, 8)
    model = squeeze_and_excite(n, lambda x: n.op("GlobalAveragePool", x))
    assert not optimize(model, Context(Backend(name="tensorrt", version="10.16"))).record.rewrote
    n = Net("B", 4, 8, 8)
    assert not optimize(n.giving(n.reduce("Mean", n.conv(n.x, 8), 1, 2), n.op("GlobalAveragePool", n.x))).record.rewrote


def test_the_means_of_a_norm_stay():
    n = Net("B", 4, 8, 8)
    x = n.conv(n.x, 8)
    centred = x - n.reduce("Mean", x, 2, 3, keepdims=True)
    normalised = centred / n.op("Sqrt", n.reduce("Mean", centred * centred, 2, 3, keepdims=True) + 1e-5)
    assert not optimize(n.giving(normalised)).record.rewrote


def test_squeeze_and_excite_loses_its_transposes(tmp_path):
    n = Net(8, 96, 14, 14)
    plain, optimized = optimize(squeeze_and_excite(n, lambda x: n.op("GlobalAveragePool", x))).totals(tmp_path)
    assert optimized.bytes_moved < plain.bytes_moved and optimized.kernels <= plain.kernels


def upsampling(n, filters, side=2, **attrs):
    weights = n.weights(24, filters, side, side), n.weights(filters)
    x = n.op("ConvTranspose", n.op("Relu", n.conv(n.x, 24)), *weights, **{"strides": [side, side]} | attrs)
    return n.giving(n.op("Sigmoid", x))


@pytest.mark.parametrize(("filters", "side"), [(1, 2), (3, 2), (2, 4)])
def test_narrow_upsampling(filters, side):
    assert "DepthToSpace" in ops(optimize(upsampling(Net("B", 8, "H", "W"), filters, side)).model)


@pytest.mark.parametrize(
    "attrs",
    [{"strides": [1, 1]}, {"pads": [1] * 4}, {"output_padding": [1, 1]}, {"dilations": [2, 2]}, {"filters": 16}],
)
def test_other_transposed_convolutions_stay(attrs):
    assert not optimize(upsampling(Net("B", 8, "H", "W"), **{"filters": 1} | attrs)).record.rewrote


@pytest.mark.parametrize(("filters", "side"), [(1, 2), (3, 2), (4, 4)])
def test_narrow_upsampling_moves_less(filters, side, tmp_path):
    plain, optimized = optimize(upsampling(Net(2, 24, 64, 64), filters, side)).totals(tmp_path)
    assert optimized.bytes_moved < plain.bytes_moved and optimized.kernels <= plain.kernels


def distribution(n):
    return n.op("Softmax", n.transpose(n.reshape(n.x, [0, 4, 16, -1]), [0, 2, 1, 3]), axis=1)


def test_the_mean_of_a_distribution_is_summed_in_place(tmp_path):
    n = Net(2, 64, 2100)
    plain, optimized = optimize(n.giving(n.conv(distribution(n), 1, bias=False))).totals(tmp_path)
    assert optimized.bytes_moved < plain.bytes_moved and optimized.kernels < plain.kernels


@pytest.mark.parametrize("attrs", [{"filters": 2}, {"kernel": (3, 3)}, {"strides": [2, 2]}, {"bias": True}])
def test_other_convolutions_of_a_softmax_stay(attrs):
    n = Net("B", 64, "L")
    assert not optimize(n.giving(n.conv(distribution(n), **{"filters": 1, "bias": False} | attrs))).record.rewrote
