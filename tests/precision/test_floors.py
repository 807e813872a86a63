"""Every graph is lowered on loud samples, and then given quiet input."""

import re

import numpy as np
import pytest

import trt_pipeline
from tests.graphs import parse, run, write
from tests.precision.lowering import W, X, lower, normal
from trt_pipeline.graph.io import load_model
from trt_pipeline.oracle.metrics import relative_error

CONSTANTS = {"floor": 1e-10, "floors": [1e-10] * 32, "two": 2, "third": 1 / 3, "minus": -0.5, "ten": 10}
CONSTANTS |= {"bank": np.abs(normal(32, 32, scale=0.02)), "basis": normal(32, 32, seed=1), "bias": normal(32), "w": W}
SPECTRUM = "a = MatMul(x, basis)  p = Mul(a, a)"
LOG_MEL = f"{SPECTRUM}  mel = MatMul(p, bank)  m = Max(mel, floor)  l = Log(m)"


def graph(body):
    return f"g (float[4,32] x) => (float[4,32] y) {{ {body} }}"


def weights(body):
    return {
        name: np.asarray(value, np.float32) for name, value in CONSTANTS.items() if name in re.findall(r"\w+", body)
    }


def lowered(body):
    return lower(parse(graph(body), **weights(body)), {"x": X * 3}, {"x": normal(4, 32, seed=5)}, tolerance=0.05)


@pytest.mark.parametrize(
    "front",
    [
        LOG_MEL,
        LOG_MEL.replace("Max", "Add"),
        LOG_MEL.replace("Max", "Clip"),
        LOG_MEL.replace("floor)", "floors)"),
        LOG_MEL.replace("Mul(a, a)", "Pow(a, two)"),
        LOG_MEL.replace("m = Max(mel, floor)", "c = CastLike(floor, mel)  m = Max(mel, c)"),
        LOG_MEL.replace("m = Max(mel, floor)", "below = Less(mel, floor)  m = Where(below, floor, mel)"),
        f"{SPECTRUM}  mel = MatMul(p, bank)  l = Log(mel)",
        f"{SPECTRUM}  r = Sqrt(p)  mel = MatMul(r, bank)  m = Max(mel, floor)  s = Mul(m, ten)  l = Log(s)",
        f"{SPECTRUM}  mel = MatMul(p, bank)  m = Add(mel, floor)  l = Pow(m, third)",
        f"{SPECTRUM}  mel = MatMul(p, bank)  m = Add(mel, floor)  g = Pow(m, minus)  l = Mul(a, g)",
        f"{SPECTRUM}  mel = MatMul(p, bank)  m = Add(mel, floor)  r = Sqrt(m)  l = Div(a, r)",
        f"{SPECTRUM}  mel = MatMul(p, bank)  m = Add(mel, floor)  l = Div(p, m)",
    ],
)
def test_quiet_input_is_right_and_the_network_is_narrow(front):
    result = lowered(f"{front}  h = MatMul(l, w)  t = MatMul(h, w)  y = MatMul(t, w)")
    assert max(result.error(x=X * np.float32(level)) for level in (1e-2, 1e-4, 1e-5, 1e-6)) < 3e-3
    assert result.dtype("t") == "float16"


def test_a_front_end_alone_stays_fp32_rather_than_failing():
    result = lowered(LOG_MEL.replace("l = Log", "y = Log"))
    assert result.record.type == "fp32" and "floor of 1e-10" in result.record.warnings[0]


def test_layers_whose_results_do_not_vanish_with_the_input_stay_narrow():
    body = LOG_MEL.replace("a = MatMul(x, basis)", "b = MatMul(x, basis)  a = Add(b, bias)") + "  y = MatMul(l, w)"
    assert lowered(body).kept.keys() == {"p", "mel", "m", "l"}


@pytest.mark.parametrize("layers", ["e = MatMul(x, w)", "h = MatMul(x, w)  r = Relu(h)  e = MatMul(r, w)"])
def test_normalising_an_embedding_costs_no_layer(layers):
    result = lowered(f"{layers}  n = ReduceL2<axes=[1]>(e)  m = Clip(n, floor)  y = Div(e, m)")
    assert result.record.weight_coverage > 0.99


def test_int8_leaves_the_front_end_alone_however_large_it_is(tmp_path):
    body = f"{LOG_MEL}  y = MatMul(l, w)"
    write(tmp_path / "m.onnx", graph(body), **weights(body))
    np.savez(tmp_path / "in.npz", x=normal(16, 32) * np.logspace(0, -7, 16)[:, None])
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\nsamples: {npz: in.npz}\nprecision: int8")
    bundle = trt_pipeline.run(tmp_path / "r.yaml", tmp_path / "out", until="check")
    assert bundle.manifest.precision.quantization.multiplications == pytest.approx({"int8": 1 / 3, "fp32": 2 / 3})
    paths = tmp_path / "m.onnx", bundle.path / "graphs/precision.onnx"
    assert relative_error(*(run(load_model(path), x=X * np.float32(1e-4))["y"] for path in paths)) < 0.05
