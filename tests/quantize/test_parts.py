"""The searches cure what a mean would hide: one corner, one class, or the real tokens."""

import numpy as np
import pytest

import trt_pipeline
from tests.graphs import run, write
from tests.precision.lowering import normal
from trt_pipeline.graph.io import load_model
from trt_pipeline.oracle.metrics import relative_error


def both(folder, graph, recipe, samples, **weights):
    """The record, and a function that gives the user's model's output and the final graph's."""
    write(folder / "m.onnx", graph, **weights)
    np.savez(folder / "in.npz", **samples)
    (folder / "r.yaml").write_text(f"source: {{onnx: m.onnx}}\nsamples: {{npz: in.npz}}\n{recipe}")
    bundle = trt_pipeline.run(folder / "r.yaml", folder / "out", until="check", overrides=["check.threads=1"])
    models = [load_model(path) for path in (folder / "m.onnx", bundle.path / "graphs/precision.onnx")]
    return bundle.manifest.precision, lambda **feeds: [next(iter(run(model, **feeds).values())) for model in models]


@pytest.mark.parametrize(("precision", "shortest", "share"), [("int8", 8, 1), ("int8", 1, 1), ("fp8", 1, 0.5)])
def test_a_sum_over_time_is_right_at_every_length(tmp_path, precision, shortest, share):
    graph = """g (float[B,T,32] x) => (float[B,128] y) {
        a = MatMul(x, u)  r = Relu(a)  s = ReduceSum<keepdims=0>(r, axis)  y = MatMul(s, v) }"""
    recipe = f"profiles: {{x: {{min: [1,{shortest},32], opt: [4,8,32], max: [4,64,32]}}}}\nprecision: {precision}"
    weights = {"u": normal(32, 32, scale=0.2), "v": normal(32, 128, scale=0.2), "axis": np.array([1])}
    record, outputs = both(tmp_path, graph, recipe, {"x": normal(64, 64, 32)}, **weights)
    assert record.quantization.held_out_samples
    assert record.quantization.multiplications[precision] >= share
    for length in (shortest, 8, 30, 64):
        assert relative_error(*outputs(x=normal(4, length, 32, seed=7))) < 0.08


def test_a_sum_along_the_first_axis_is_right_at_the_largest_batch(tmp_path):
    graph = (
        "g (float[B,32] x) => (float[1,32] y) { a = MatMul(x, u) r = Relu(a) s = ReduceSum(r, axis) y = MatMul(s, u) }"
    )
    recipe = "batch: {min: 1, opt: 4, max: 32}\nprecision: int8"
    weights = {"u": normal(32, 32, scale=0.2), "axis": np.array([0])}
    _, outputs = both(tmp_path, graph, recipe, {"x": normal(96, 32)}, **weights)
    assert relative_error(*outputs(x=normal(32, 32, seed=7))) < 0.08


@pytest.mark.parametrize("rare", [[0, 1, 2, 3], [41, 99, 157, 230]], ids=["held out", "calibrating"])
def test_a_rare_class_keeps_its_answers(tmp_path, rare):
    """The head finds class 4 in the difference of two features, which is less than a step of INT8."""
    x = normal(256, 32)
    x[:, 30] = x[:, 31] = x[:, 31] * 10
    x[:, 29], x[:, :4] = 0, np.abs(x[:, :4])
    x[rare, 29:] = 1, 0, 0
    x[rare, :4] /= 20
    mix = np.eye(32, dtype=np.float32) + normal(32, 32, scale=1e-3) * (np.arange(32) < 28)
    mix[29, 29:31] = 0, 0.05
    head = np.zeros((32, 5), np.float32)
    head[:4, :4], head[30:, 4] = np.eye(4) * 4, (1, -1)
    graph = """g (float[B,32] x) => (float[B,5] logits) {
        a = MatMul(x, mix)  [head] b = MatMul(a, head)  c = Mul(b, gain)  logits = Add(c, bias) }"""
    weights = {"mix": mix, "head": head, "gain": np.float32([1] * 4 + [40]), "bias": np.float32([0] * 4 + [-1])}
    recipe = "batch: {min: 1, opt: 4, max: 8}\nprecision: int8"
    record, outputs = both(tmp_path, graph, recipe, {"x": x}, **weights)
    wanted, got = (logits.argmax(axis=1) for logits in outputs(x=x))
    assert (wanted[rare] == 4).all() and (got[rare] == 4).all()
    assert record.quantization.multiplications["int8"] > 0.5


def test_padding_does_not_hide_a_layer_that_ruins_the_real_tokens(tmp_path):
    """The small layer's input has one huge channel at padded positions, which leaves no steps for the rest."""
    graph = """g (float[B,8,32] x, int64[B,8] attention_mask) => (float[B,8,8] y) {
        m = Cast<to=1>(attention_mask)  real = Unsqueeze(m, last)  padded = Sub(one, real)
        a = MatMul(x, u)  spike = Mul(padded, thousand)  b = Add(a, spike)  [small] c = MatMul(b, v)
        kept = Mul(c, real)  y = Sub(kept, spike) }"""
    mask = (np.arange(8) < np.arange(64)[:, None] % 5 + 3).astype(np.int64)
    weights = {"u": normal(32, 32, scale=0.2), "v": normal(32, 8, scale=0.2), "last": np.array([2])}
    weights |= {"one": np.float32(1), "thousand": np.float32(1000)}
    samples = {"x": normal(64, 8, 32), "attention_mask": mask}
    record, outputs = both(tmp_path, graph, "batch: {min: 1, opt: 4, max: 8}\nprecision: int8", samples, **weights)
    assert relative_error(*(y[mask == 1] for y in outputs(**samples))) < 0.03
    assert [layer.node for layer in record.quantization.float_layers] == ["small"]


@pytest.mark.parametrize("pixels", [16, 2], ids=["in one batch", "over all batches"])
def test_a_small_class_stays_in_a_class_map(tmp_path, pixels):
    """Class 2 leads by less than FP16 can show, once an offset is added to every class."""
    x = np.abs(normal(16, 3, 48, 48))
    x[:, :2], x[:, 2] = (x[:, :2] > x[:, 1::-1]) * 8, 0
    x[:, :, 0, :pixels] = np.float32([8, 0, 8.25])[:, None]
    graph = """g (float[1,3,48,48] x) => (int64[1,48,48] classes) {
        a = Conv(x, eye)  [offset] b = Add(a, large)  c = Sub(b, large)  d = Conv(c, eye)
        classes = ArgMax<axis=1, keepdims=0>(d) }"""
    weights = {"eye": np.eye(3, dtype=np.float32)[..., None, None], "large": np.float32(2000)}
    record, outputs = both(tmp_path, graph, "check: {outputs: {classes: {agreement: 0.99}}}", {"x": x}, **weights)
    wanted, got = outputs(x=x[:1])
    assert (wanted == 2).sum() == pixels and (got == wanted).all()
    assert "offset" in record.promoted and record.weight_coverage > 0.8
