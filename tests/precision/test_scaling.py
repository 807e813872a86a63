import numpy as np
import pytest

from tests.graphs import parse
from tests.precision.lowering import W, X, lower, normal

LAYERS = {
    "MatMul": ("y = MatMul(x, w)", X, W),
    "MatMul from the left": ("y = MatMul(w, x)", X.T, W),
    "Gemm": ("y = Gemm<transB=1>(x, w, b)", X, W),
    "Conv": ("y = Conv(x, w, b)", X.reshape(4, 32, 1), W.reshape(32, 32, 1)),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("data", "weights"), [(1, 1e6), (1, 1e-8), (1e6, 1), (1e-7, 1), (1e-7, 1e7), (3e3, 3e2)])
def test_a_layer_stays_narrow_at_any_magnitude(layer, data, weights):
    text, x, w = LAYERS[layer]
    shape = ",".join(map(str, x.shape))
    model = parse(
        f"g (float[{shape}] x) => (float[{shape}] y) {{ [layer] {text} }}",
        w=w * np.float32(weights),
        b=normal(32, scale=data * weights),
    )
    result = lower(model, {"x": x * np.float32(data)}, tolerance=1e-3)
    assert result.record.rescaled == ["layer"]
    assert result.record.weight_coverage > 0.99


def test_a_residual_stream_past_the_limit_is_fp32_and_its_layers_are_not():
    block = """l{i} = ReduceL2<axes=[-1]>(r{i})  n{i} = Div(r{i}, l{i})  h{i} = MatMul(n{i}, up)
        o{i} = MatMul(h{i}, down)  r{j} = Add(r{i}, o{i}) """
    blocks = "".join(block.format(i=i, j=i + 1) for i in range(3))
    model = parse(f"g (float[4,32] r0) => (float[4,32] r3) {{ {blocks} }}", up=W * 1000, down=W.T * 1000)
    result = lower(model, {"r0": X}, tolerance=2e-3)
    assert [result.dtype(name) for name in ("r1", "r2", "h1")] == ["float32", "float32", "float16"]
    assert result.record.weight_coverage > 0.99
    assert len(result.record.rescaled) == 3


@pytest.mark.parametrize("size", [1e6, 1e-7])
def test_a_tied_embedding_stays_narrow_at_any_magnitude(size):
    model = parse(
        """g (int64[4] ids) => (float[4,32] y) {
            e = Gather(table, ids)  n = Div(e, size)  t = Transpose(table)  y = MatMul(n, t) }""",
        table=W * np.float32(size),
        size=np.float32(size),
    )
    result = lower(model, {"ids": np.arange(4)}, tolerance=1e-3)
    assert (len(result.record.rescaled), result.record.weight_coverage > 0.99) == (2, True)
