import numpy as np
import pytest

from tests.surgery.optimize.nets import SIZES, Net, feeds_for, optimize
from trt_pipeline.oracle.session import Session


def rows_of_products(model):
    """How many rows of one sample each product with weights handles."""
    nodes = [node for node in model.graph.nodes if node.op in ("Gemm", "MatMul") and hasattr(node.inputs[1], "values")]
    results = Session(model, [node.outputs[0].name for node in nodes]).run(feeds_for(model, SIZES[0]))
    return sorted(values.size // values.shape[-1] // SIZES[0]["B"] for values in results.values())


def encoder(n, mask=None):
    x = n.x + n.attention(n.layer_norm(n.x), mask=mask)
    return n.layer_norm(x + n.mlp(n.layer_norm(x)))


def row(index):
    return lambda x: x.builder.op("Gather", x, x.builder.ints(index), axis=1)


@pytest.mark.parametrize("opset", [12, 17])
@pytest.mark.parametrize("length", [7, "L"])
@pytest.mark.parametrize("cut", [row(0), row(-1), row([2]), lambda x: x[:, :1], lambda x: x[:, -1:]])
def test_only_the_keys_and_values_take_every_token(cut, length, opset):
    n = Net("B", length, 16, opset=opset)
    result = optimize(n.giving(cut(encoder(n, n.input("mask", "B", 1, length, length)))))
    assert rows_of_products(result.model) == [1, 1, 1, 1, 7, 7]


def test_two_tokens_that_are_read_apart():
    n = Net("B", "L", 16)
    x = encoder(n, n.input("mask", "B", 1, 1, "L"))
    assert rows_of_products(optimize(n.giving(row(1)(x), row(0)(x))).model) == [2, 2, 2, 2, 7, 7]


def test_through_a_gemm_on_flattened_tokens():
    n = Net("B", "L", 8)
    flat = n.op("Gemm", n.reshape(n.x, [-1, 8]), n.weights(8, 12), n.weights(12))
    x = n.reshape(flat, [n.size(n.x, 0), n.size(n.x, 1), 12])
    assert rows_of_products(optimize(n.giving(row(-1)(x))).model) == [1]


def test_an_operand_that_may_be_broadcast_when_it_runs():
    n = Net("B", 7, 8)
    x = n.linear(n.x + n.reduce("Max", n.input("other", "B", "L", 8), 1, keepdims=True)[:, :5], 8)
    assert rows_of_products(optimize(n.giving(row(3)(x))).model) == [1]


@pytest.mark.parametrize(
    "mix",
    [
        lambda n, x: n.op("Softmax", x, axis=1),
        lambda n, x: n.op("CumSum", x, n.ints(1)),
        lambda n, x: x - n.reduce("Mean", x, 1, keepdims=True),
        lambda n, x: n.op("LayerNormalization", x, n.weights(7, 8), axis=1),
        lambda n, x: n.reshape(x, [0, 8, 7]),
        lambda n, x: n.concat([x[:, 3:], x[:, :3]], 1),
    ],
)
def test_it_stops_where_rows_mix(mix):
    n = Net("B", 7, 8)
    result = optimize(n.giving(row(0)(n.linear(mix(n, n.linear(n.x, 8)), 4))))
    assert rows_of_products(result.model) == [1, 7]


@pytest.mark.parametrize(
    "outputs",
    [lambda x: [row(0)(x), x], lambda x: [row(0)(x), x * 2], lambda x: [x[:, 1:]], lambda x: [x[:, :5]]],
)
@pytest.mark.parametrize("length", [7, "L"])
def test_declines_where_most_rows_are_or_may_be_needed(outputs, length):
    n = Net("B", length, 8)
    assert not optimize(n.giving(*outputs(n.linear(n.x, 8)))).record.rewrote


def test_a_quantised_layer_keeps_its_nodes_together():
    n = Net("B", 7, 8)
    scale, zero = n.constant(0.1, np.float32), n.constant(0, np.int8)
    x = n.op("DequantizeLinear", n.op("QuantizeLinear", n.x, scale, zero, dtype=np.int8), scale, zero, dtype=np.float32)
    assert not optimize(n.giving(row(0)(n.linear(x, 8)))).record.rewrote


@pytest.mark.parametrize("causal", [0, 1])
def test_the_attention_operator_unless_it_is_causal(causal):
    n = Net("B", 7, 16, opset=23)
    q, k, v = (n.linear(n.x, 16) for _ in range(3))
    x = n.op("Attention", q, k, v, q_num_heads=2, kv_num_heads=2, is_causal=causal)
    assert rows_of_products(optimize(n.giving(row(3)(n.linear(x, 4)))).model) == [1, 7 if causal else 1, 7, 7]


@pytest.mark.parametrize("seed", range(40))
def test_random_chains(seed):
    n = Net(4, 6, 8, seed=seed)
    x = n.linear(n.x, 8)
    for _ in range(6):
        shape = n.dims_of(x)
        axis = int(n.rng.integers(len(shape)))
        sizes = n.rng.permutation([2, 2, 3, 16] if n.rng.integers(2) else [4, 6, 8]).tolist()
        x = n.rng.choice(
            [
                n.reshape(x, sizes),
                n.transpose(x, n.rng.permutation(len(shape)).tolist()),
                n.op("Softmax", x, axis=axis),
                x * n.reduce("Max", x, axis, keepdims=True),
                x + n.weights(*shape[axis:]),
                n.linear(x, shape[-1]),
                n.layer_norm(x) if shape[-1] > 4 else x,
            ]
        )
    shape = n.dims_of(x)
    axis = int(n.rng.integers(len(shape)))
    optimize(n.giving(n.op("Gather", x, n.ints(int(n.rng.integers(-shape[axis], shape[axis]))), axis=axis)))
