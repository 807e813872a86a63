"""A small model of each kind, as a recipe in a folder."""

import shutil

import numpy as np

from tests.graphs import write
from trt_pipeline.cli.run import DEMO_RECIPE

_RANGE = "batch: {min: 1, opt: 2, max: 4}\n"
_TRUNK = """a = Conv<strides=[4,4]>(x, w1, b1) r = Relu(a) p = AveragePool<kernel_shape=[8,8], strides=[8,8]>(r)
    f = Flatten(p) h = Gemm(f, w2, b2)"""
_ENDS = {
    "classifier": "y = Identity(h)",
    "embedding": "y = LpNormalization<axis=1>(h)",
    # A price, a probability and a small rate, side by side.
    "tensor": "s = Sigmoid(h) y = Mul(s, units)",
}


def small_recipe(kind, folder):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copytree(DEMO_RECIPE.with_name("samples"), folder / "photos")
    surgery = "surgery: [yolo_split, {nms: {max_detections: 20}}]\n" * (kind == "detector")
    if kind in _ENDS:
        rng, width = np.random.default_rng(0), {"classifier": 10, "embedding": 64, "tensor": 3}[kind]
        shapes = {"w1": (8, 3, 4, 4), "b1": (8,), "w2": (128, width), "b2": (width,)}
        weights = {name: rng.normal(scale=0.3, size=shape).astype(np.float32) for name, shape in shapes.items()}
        units = {"units": np.float32([3e4, 1, 0.01])} if kind == "tensor" else {}
        graph = f"g (float[B,3,128,128] x) => (float[B,{width}] y) {{ {_TRUNK} {_ENDS[kind]} }}"
        write(folder / "model.onnx", graph, **weights, **units)
    else:
        shutil.copy(DEMO_RECIPE.with_name("shapes.onnx"), folder / "model.onnx")
    (folder / "recipe.yaml").write_text(f"source: {{onnx: model.onnx}}\n{_RANGE}samples: {{images: photos}}\n{surgery}")
    return folder / "recipe.yaml"


SMALL_KINDS = [*_ENDS, "raw head", "detector"]
