"""Where the Q/DQ pairs go, by NVIDIA's rules for classic TensorRT and by TensorRT-RTX's own list of kernels."""

import numpy as np
import pytest

import trt_pipeline
from tests.graphs import ops, run, write
from tests.precision.lowering import normal
from tests.quantize.quantising import error, graph, quantised, uneven
from trt_pipeline.engine.backends import preferred_backend
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.graph.io import load_model
from trt_pipeline.quantize.channel_scales import move_channel_scales
from trt_pipeline.quantize.fusion import quantised_layers
from trt_pipeline.records.engine import Totals

IMAGE = (2, 16, 8, 8)
WEIGHTS = {name: normal(16, 16, 1, 1, scale=0.25, seed=seed) for seed, name in enumerate("uvw")}
WEIGHTS |= {"k": normal(16, 16, 3, 3, scale=0.1), "wide": normal(16, 32, 1, 1, scale=0.2), "b": normal(16)}
WEIGHTS |= {"twice": np.float32([1, 1, 2, 2]), "halves": np.array([8, 8]), "half": normal(8, 8, 1, 1, scale=0.3)}
SILU = "[first] a = Conv(x, u, b)  s = Sigmoid(a)  m = Mul(a, s)"
POOL = "MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>"
#: Each goes from `m` to `t`.
BETWEEN = {
    "a padded convolution": "t = Conv<pads=[1,1,1,1]>(m, k)",
    "a residual": "c = Conv(m, v)  d = Add(c, m)  t = Relu(d)",
    "a residual after SiLU": "c = Conv(m, v)  g = Sigmoid(c)  h = Mul(c, g)  t = Add(m, h)",
    "a projection": "c = Conv(m, v)  r = Relu(c)  d = Conv(r, w)  e = Conv(m, u)  f = Add(e, d)  t = Relu(f)",
    "a concatenation": "c = Conv(m, v)  j = Concat<axis=1>(m, c)  t = Conv(j, wide)",
    "pools": f"p = {POOL}(m)  q = {POOL}(p)  j = Concat<axis=1>(m, q)  t = Conv(j, wide)",
    "a resize": 't = Resize<mode="nearest">(m, "", twice)',
    "an average": "t = AveragePool<kernel_shape=[2,2]>(m)",
    "a split": "p, q = Split<axis=1>(m, halves)  c = Conv(q, half)  d = Add(c, q)  t = Concat<axis=1>(p, d)",
}


def between(body, **options):
    model = graph(IMAGE, f"{SILU}  {body}  [last] y = Conv(t, w)", **WEIGHTS)
    *seen, new = (normal(*IMAGE, seed=seed) for seed in range(9))
    result = quantised(model, seen, **options)
    assert error(model, result, new) < 0.05
    return result


def writing_floats(model):
    return {layer.node: layer.writes_floats for layer in quantised_layers(model) if layer.writes_floats}


@pytest.mark.parametrize("body", BETWEEN.values(), ids=BETWEEN)
def test_only_the_last_convolution_writes_floats(body):
    result = between(body)
    assert len(quantised_layers(result)) == ops(result).count("Conv")
    assert writing_floats(result) == {"last": '"y" is an output of the model'}
    assert "Sub" not in ops(result)


def test_both_sides_of_a_concatenation_have_one_scale():
    result = between(BETWEEN["a concatenation"])
    scales = {
        node.inputs[0].name: node.inputs[1].values.item() for node in result.graph.nodes if node.op == "QuantizeLinear"
    }
    assert scales["m"] == scales["c"] == scales["j"]


def test_a_far_smaller_tensor_keeps_its_own_scale_beside_a_concatenation():
    body = "c = Conv(m, large)  j = Concat<axis=1>(m, c)  d = Conv(j, small)  e = Conv(m, w)  y = Mul(d, e)"
    weights = {"large": 100 * WEIGHTS["v"], "small": WEIGHTS["wide"] / 100}
    model, seen = graph(IMAGE, f"{SILU}  {body}", **WEIGHTS, **weights), [normal(*IMAGE, seed=n) for n in range(8)]
    assert error(model, quantised(model, seen), seen[0]) < 0.05


def test_a_layer_that_is_left_out_reads_exact_values_and_is_named():
    result = between("[middle] c = Conv(m, v)  d = Add(c, m)  t = Relu(d)", leave_out=["middle"])
    assert result.tensor("c").inputs[0].inputs[0].name == "m"
    assert "reads its result in floating point" in writing_floats(result)["first"]


def test_a_shortcut_is_not_rounded_for_a_sum_that_stays_in_floating_point():
    model = graph(IMAGE, "n = Neg(x)  [only] c = Conv(x, u)  y = Add(c, n)", **WEIGHTS)
    result = quantised(model, [normal(*IMAGE)])
    assert ops(result).count("QuantizeLinear") == 1
    assert "is not quantised" in writing_floats(result)["only"]


def test_uneven_channels_get_no_factor_that_would_not_fold():
    weights = WEIGHTS | {"u": WEIGHTS["u"] * uneven(16)[:, None, None, None], "b": 0 * WEIGHTS["b"]}
    result = quantised(graph(IMAGE, f"{SILU}  y = Conv(m, v)", **weights), [normal(*IMAGE, seed=n) for n in range(4)])
    assert ops(result).count("Mul") == 1


def bundle_of(folder, body, *overrides, until="check"):
    write(folder / "model.onnx", f"g (float[4,16,16,16] x) => (float[4,?,?,?] y) {{ {body} }}", **WEIGHTS)
    np.savez(folder / "in.npz", x=normal(8, 16, 16, 16))
    (folder / "r.yaml").write_text("{source: {onnx: model.onnx}, samples: {npz: in.npz}, precision: int8}")
    return trt_pipeline.run(folder / "r.yaml", folder / "out", until=until, overrides=["build.gpus=sm_89", *overrides])


def test_a_small_convolution_is_left_out_unless_it_is_forced(tmp_path):
    body = f"{SILU}  c = Conv<pads=[1,1,1,1]>(m, k)  p, q = Split<axis=1>(c, halves)  [small] y = Conv(q, half)"
    [layer] = bundle_of(tmp_path, body).manifest.precision.quantization.float_layers
    assert (layer.node, "fewer than 16 channels" in layer.reason) == ("small", True)
    assert not bundle_of(tmp_path, body, "precision.force.nodes=[small]").manifest.precision.quantization.float_layers


def test_tensorrt_rtx_gets_the_form_that_moves_fewer_bytes_and_the_same_answers(tmp_path):
    bundle = bundle_of(tmp_path, f"{SILU}  {BETWEEN['a padded convolution']}  y = Conv(t, w)", until="build")
    path, engine = bundle.path / "graphs/precision.onnx", bundle.engine
    assert "66.7% of the" in (bundle.path / "report.html").read_text()
    as_stored = build_engine(
        path, tmp_path / "stored", preferred_backend(), engine.profiles, BuildOptions(gpus=["sm_89"])
    )
    rebuilt = trt_pipeline.rebuild(bundle.path, tmp_path / "again").engine
    moved = [Totals.of(each.kernels).bytes_moved for each in (engine, rebuilt, as_stored)]
    assert moved[0] == moved[1] < moved[2]

    stored, form = load_model(path), load_model(path)
    assert move_channel_scales(form) == 3
    assert error(stored, form, normal(4, 16, 16, 16)) < 0.01
    assert np.isfinite(run(form, x=1e4 * np.sign(normal(4, 16, 16, 16)))["y"]).all()
