import numpy as np
import pytest

from tests.surgery.optimize.nets import Net, feeds_for, optimize, plainly
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.lower import PrecisionGoal, lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.records.comparison import Criteria, Tolerance
from trt_pipeline.records.engine import Totals
from trt_pipeline.surgery.contract import Context


def pre_norm(n, x, **options):
    return x + n.attention(n.layer_norm(x), **options)


def post_norm(n, x, **options):
    x = n.layer_norm(x)
    return n.layer_norm(x + n.attention(x, **options))


def read_elsewhere(n, x, **options):
    x = n.layer_norm(x)
    return n.attention(x, **options) * x


def products(result):
    """The operators that read each product with weights."""
    nodes = [node for node in result.model.graph.nodes if node.op == "MatMul" and hasattr(node.inputs[1], "values")]
    return [reader.op for node in nodes for reader in node.outputs[0].outputs]


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("block", [pre_norm, post_norm, read_elsewhere])
def test_q_k_and_v_are_three_plain_products(block, packed, opset):
    n = Net("B", "L", 32, opset=opset)
    result = optimize(n.giving(block(n, n.x, packed=packed, mask=n.input("mask", "B", 1, 1, "L"))))
    assert sorted(products(result)) == ["Add", "Reshape", "Reshape", "Reshape"]


@pytest.mark.parametrize("block", [pre_norm, post_norm, read_elsewhere])
def test_a_tensor_that_keeps_its_name_keeps_its_value(block):
    n = Net(2, 5, 32, opset=13)
    result = optimize(n.giving(block(n, n.x)))
    names = [node.outputs[0].name for node in result.model.graph.nodes]
    names = [name for name in names if name in result.original.tensors()]
    before, after = (Session(each, names).run(feeds_for(each, {})) for each in (result.original, result.model))
    assert max(relative_error(before[name], after[name]) for name in names) < 1e-5


@pytest.mark.parametrize("block", [pre_norm, post_norm])
def test_fp16_is_as_accurate(block):
    n = Net(4, 32, 128)
    result = optimize(n.giving(block(n, n.x)))
    feeds = feeds_for(result.original, {})
    goal, [expected] = (
        PrecisionGoal([feeds], Criteria(default=Tolerance(relative=1e-2))),
        plainly(result.original, feeds),
    )
    halves = [lower_precision(each, PrecisionOptions(), goal)[0] for each in (result.original, result.model)]
    plain, optimized = (relative_error(expected, Session(each).run(feeds)["y0"]) for each in halves)
    assert optimized < 1.05 * plain


def test_a_scale_of_zero_matters_only_where_it_stays_in_the_norm():
    for residual, rewrites in ((lambda n, x: n.x, 1), (lambda n, x: x, 0)):
        n = Net("B", "L", 32)
        x = n.layer_norm(n.x, scale=np.arange(32) / 16)
        result = optimize(n.giving(residual(n, x) + n.attention(x)))
        assert len(result.record.rewrote) == rewrites
    assert "too close to zero" in result.reasons


@pytest.mark.parametrize(
    "before",
    [
        lambda n: n.x,
        lambda n: n.layer_norm(n.x) + n.weights(6, 32),
        lambda n: n.op("Pad", n.layer_norm(n.x), n.ints([0, 1, 0, 0, 0, 0])),
        lambda n: n.concat([n.layer_norm(n.x), n.layer_norm(n.x * n.x)], 1),
        lambda n: n.layer_norm(n.x)[..., :16],
        lambda n: n.reshape(n.transpose(n.layer_norm(n.x), [0, 2, 1]), [0, 6, 32]),
        lambda n: n.op("LayerNormalization", n.x, n.weights(6, 32), n.weights(6, 32), axis=1),
    ],
)
def test_biases_stay_unless_the_rows_are_those_of_one_norm(before):
    n = Net("B", 6, 32)
    result = optimize(n.giving(n.attention(before(n))))
    assert not result.record.rewrote and "attention_biases" in result.reasons


def test_quantised_layers_keep_their_biases():
    n = Net("B", "L", 32)
    assert not optimize(n.giving(pre_norm(n, n.x, packed=True)), Context(quantised=True)).record.rewrote


@pytest.mark.parametrize(("block", "packed"), [(pre_norm, True), (post_norm, False)])
def test_the_builder_feeds_a_fused_attention_without_copies(block, packed, tmp_path):
    n = Net(8, 128, 384)
    plain, optimized = optimize(n.giving(block(n, n.x, heads=12, packed=packed))).built(tmp_path)
    assert plain.fused_attentions == optimized.fused_attentions == 1
    assert len(optimized.kernels) < len(plain.kernels)
    assert Totals.of(optimized.kernels).bytes_moved < Totals.of(plain.kernels).bytes_moved


def test_the_keys_of_the_dynamo_exporter_are_transposed_once():
    n = Net("B", 2, "L", 8)
    flat = n.transpose(n.reshape(n.x, [-1, n.size(n.x, 2), 8]), [0, 2, 1])
    result = optimize(n.giving(n.reshape(flat, [n.size(n.x, 0), 2, 8, n.size(n.x, 2)])))
    assert [node.op for node in result.model.graph.nodes] == ["Transpose"]


def test_a_reshape_that_also_regroups_stays():
    n = Net(3, 2, 5, 8)
    assert not optimize(
        n.giving(n.reshape(n.transpose(n.reshape(n.x, [6, 5, 8]), [0, 2, 1]), [2, 3, 8, 5]))
    ).record.rewrote


def test_the_attention_of_yolo11_fuses(tmp_path):
    n = Net(8, 128, 20, 20)
    q, k, v = n.split(n.reshape(n.conv(n.x, 256) * 0.2, [8, 2, 128, 400]), [32, 32, 64], 2)
    weights = n.op("Softmax", n.transpose(q, [0, 1, 3, 2]) @ k * 32**-0.5, axis=-1)
    result = optimize(n.giving(n.reshape(v @ n.transpose(weights, [0, 1, 3, 2]), [8, 128, 20, 20])))
    assert [engine.fused_attentions for engine in result.built(tmp_path)] == [0, 1]
