"""Where the Q nodes go, judged by the real builder's list of kernels."""

import numpy as np

import trt_pipeline
from tests.graphs import write
from tests.precision.lowering import normal
from trt_pipeline.graph.io import load_model

RECIPE = """\
source: {onnx: model.onnx}
batch: {min: 1, opt: 2, max: 4}
samples: {npz: in.npz}
precision: {type: int8, min_share: 1}
check: {threads: 1}
build: {gpus: [sm_89]}
"""
POOL = "MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>"
SILU = "[first] a = Conv(x, u)  s = Sigmoid(a)  m = Mul(a, s)"


def kernels(folder, body, *overrides, **shapes):
    weights = {name: normal(*shape, scale=0.1) for name, shape in ({"u": (32, 32, 1, 1)} | shapes).items()}
    write(folder / "model.onnx", f"g (float[B,32,16,16] x) => (float[B,32,16,16] y) {{ {body} }}", **weights)
    np.savez(folder / "in.npz", x=normal(8, 32, 16, 16))
    (folder / "recipe.yaml").write_text(RECIPE)
    return trt_pipeline.run(folder / "recipe.yaml", folder / "out", until="build", overrides=overrides).engine.kernels


def test_padding_and_shifts_need_no_kernel_of_their_own(tmp_path):
    body = f"{SILU}  y = Conv<pads=[1,1,1,1]>(m, v)"
    first_in_fp16 = "precision={type: int8, keep_fp16: {nodes: [first]}}"
    shifted = kernels(tmp_path, body, first_in_fp16, v=(32, 32, 3, 3))
    assert "Sub" in [node.op for node in load_model(tmp_path / "out/graphs/precision.onnx").graph.nodes]
    assert len(shifted) <= len(kernels(tmp_path, body, first_in_fp16, "precision.equalize=false", v=(32, 32, 3, 3)))


def test_the_pools_before_a_concatenation_are_not_repeated(tmp_path):
    body = f"{SILU}  p = {POOL}(m)  q = {POOL}(p)  r = {POOL}(q)  c = Concat<axis=1>(m, p, q, r)  y = Conv(c, v)"
    ours, bare = (kernels(tmp_path, body, f"precision.equalize={on}", v=(32, 128, 1, 1)) for on in ("true", "false"))
    assert len(ours) < len(bare)


def test_padding_follows_a_dynamic_height_and_width(tmp_path):
    body = f"g (float[B,32,H,W] x) => (float[B,32,P,Q] y) {{ {SILU}  y = Conv<pads=[1,0,2,1], strides=[2,2]>(m, v) }}"
    write(tmp_path / "model.onnx", body, u=normal(32, 32, 1, 1, scale=0.1), v=normal(32, 32, 3, 3, scale=0.1))
    np.savez(tmp_path / "in.npz", x=normal(8, 32, 16, 16))
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    profile = "profiles={x: {min: [1, 32, 5, 8], opt: [2, 32, 16, 16], max: [4, 32, 16, 16]}}"
    bundle = trt_pipeline.run(tmp_path / "recipe.yaml", tmp_path / "out", until="build", overrides=["batch=", profile])
    assert "Expand" in [node.op for node in load_model(bundle.path / "graphs/precision.onnx").graph.nodes]
    assert bundle.engine.kernels
