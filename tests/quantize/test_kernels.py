"""Where the Q nodes go, judged by the real builder's list of kernels."""

import numpy as np

import trt_pipeline
from tests.graphs import write
from tests.precision.lowering import normal
from trt_pipeline.graph.io import load_model

RECIPE = """\
source: {onnx: model.onnx}
samples: {npz: in.npz}
precision: {type: int8, min_share: 1}
check: {threads: 1}
build: {gpus: [sm_89]}
"""
POOL = "MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>"
SILU = "a = Conv(x, u)  s = Sigmoid(a)  m = Mul(a, s)"


def kernels(folder, body, *overrides, **shapes):
    weights = {name: normal(*shape, scale=0.1) for name, shape in ({"u": (32, 32, 1, 1)} | shapes).items()}
    write(folder / "model.onnx", f"g (float[1,32,16,16] x) => (float[1,32,16,16] y) {{ {body} }}", **weights)
    np.savez(folder / "in.npz", x=normal(8, 32, 16, 16))
    (folder / "recipe.yaml").write_text(RECIPE)
    return trt_pipeline.run(folder / "recipe.yaml", folder / "out", until="build", overrides=overrides).engine.kernels


def test_padding_and_shifts_need_no_kernel_of_their_own(tmp_path):
    body = f"{SILU}  y = Conv<pads=[1,1,1,1]>(m, v)"
    shifted = kernels(tmp_path, body, v=(32, 32, 3, 3))
    assert "Pad" in [node.op for node in load_model(tmp_path / "out/graphs/precision.onnx").graph.nodes]
    assert len(shifted) <= len(kernels(tmp_path, body, "precision.equalize=false", v=(32, 32, 3, 3)))


def test_the_pools_before_a_concatenation_are_not_repeated(tmp_path):
    body = f"{SILU}  p = {POOL}(m)  q = {POOL}(p)  r = {POOL}(q)  c = Concat<axis=1>(m, p, q, r)  y = Conv(c, v)"
    ours, bare = (kernels(tmp_path, body, f"precision.equalize={on}", v=(32, 128, 1, 1)) for on in ("true", "false"))
    assert len(ours) < len(bare)
