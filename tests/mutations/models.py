"""A small model of each kind, as a recipe in a folder."""

import shutil

import numpy as np

from tests.graphs import write
from tests.kinds import models as kinds
from tests.mutations.trial import Target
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


def _tokens(folder, rng):
    graph = """g (float[B,T,16] x, int64[B,T] attention_mask) => (float[B,T,16] y) {
        a = MatMul(x, w1) b = Add(a, b1) r = Relu(b) h = MatMul(r, w2)
        m = Cast<to=9>(attention_mask) real = Unsqueeze(m, last) y = Where(real, h, fill) }"""
    weights = {name: _normal(rng, *shape) for name, shape in {"w1": (16, 16), "b1": (16,), "w2": (16, 16)}.items()}
    write(folder / "model.onnx", graph, **weights, last=np.int64([2]), fill=np.float32(-1000))
    mask = np.arange(16) < rng.integers(2, 12, (128, 1))
    np.savez(folder / "in.npz", x=_normal(rng, 128, 16, 16), attention_mask=mask.astype(np.int64))
    return """profiles:
      - x: {min: [1, 12, 16], opt: [4, 14, 16], max: [4, 16, 16]}
        attention_mask: {min: [1, 12], opt: [4, 14], max: [4, 16]}"""


def _class_map(folder, rng):
    """The last class has 0.3% of the pixels."""
    graph = "g (float[B,4,32,32] x) => (int64[B,32,32] y) { h = Conv(x, w, b) y = ArgMax<axis=1, keepdims=0>(h) }"
    weights = np.eye(4, dtype=np.float32)[..., None, None] + 0.1 * _normal(rng, 4, 4, 1, 1)
    write(folder / "model.onnx", graph, w=weights, b=np.float32([0, 0, 0, -0.8]))
    np.savez(folder / "in.npz", x=_normal(rng, 16, 4, 32, 32))
    return _RANGE + "check: {tolerance: {agreement: 0.99}}"


def _rare_class(folder, rng):
    """The last class is the answer for 4 of 256 samples."""
    graph = "g (float[B,16] x) => (float[B,16] logits) { h = MatMul(x, w) logits = MatMul(h, w) }"
    write(folder / "model.onnx", graph, w=np.eye(16, dtype=np.float32) + 0.1 * _normal(rng, 16, 16))
    answers = np.where(np.arange(256) % 64 == 40, 15, np.arange(256) % 15)
    np.savez(folder / "in.npz", x=_normal(rng, 256, 16) + 3 * np.eye(16, dtype=np.float32)[answers])
    return _RANGE


def _normal(rng, *shape):
    return rng.normal(scale=0.3, size=shape).astype(np.float32)


_FROM_ARRAYS = {"tokens": _tokens, "class map": _class_map, "rare class": _rare_class}
_OF_A_KIND = {
    "segmenter": (kinds.segmenter, "segmenter"),
    "argmax": (kinds.segmenter, "class map", "surgery=[argmax]"),
    "upscaler": (kinds.upscaler, "picture"),
    "depth": (kinds.depth, "picture"),
    "tagger": (kinds.tagger, "entities"),
    "reranker": (kinds.reranker, "score"),
    "speech": (kinds.listener, "transcript"),
    "lines": (kinds.line_reader, "transcript"),
}


def small_target(name, folder):
    """One of `SMALL_MODELS`, taken to its final graph."""
    model, _, precision = name.partition(" in ")
    folder.mkdir(parents=True)
    if model in _OF_A_KIND:
        make, kind, *overrides = _OF_A_KIND[model]
        return Target(make(folder), kind, folder / "bundle", overrides)
    if model in _FROM_ARRAYS:
        rest = _FROM_ARRAYS[model](folder, np.random.default_rng(0))
        (folder / "recipe.yaml").write_text(f"source: {{onnx: model.onnx}}\nsamples: {{npz: in.npz}}\n{rest}")
    else:
        _from_photos(model, folder)
    kind = "classifier" if model == "rare class" else model
    return Target(folder / "recipe.yaml", kind, folder / "bundle", [f"precision={precision or 'fp16'}"])


def _from_photos(kind, folder):
    shutil.copytree(DEMO_RECIPE.with_name("samples"), folder / "photos")
    surgery = "surgery: [yolo_split, {nms: {max_detections: 20}}]\n" * (kind == "detector")
    if kind in _ENDS:
        rng, width = np.random.default_rng(0), {"classifier": 10, "embedding": 64, "tensor": 3}[kind]
        shapes = {"w1": (8, 3, 4, 4), "b1": (8,), "w2": (128, width), "b2": (width,)}
        weights = {name: _normal(rng, *shape) for name, shape in shapes.items()}
        units = {"units": np.float32([3e4, 1, 0.01])} if kind == "tensor" else {}
        graph = f"g (float[B,3,128,128] x) => (float[B,{width}] y) {{ {_TRUNK} {_ENDS[kind]} }}"
        write(folder / "model.onnx", graph, **weights, **units)
    else:
        shutil.copy(DEMO_RECIPE.with_name("shapes.onnx"), folder / "model.onnx")
    (folder / "recipe.yaml").write_text(f"source: {{onnx: model.onnx}}\n{_RANGE}samples: {{images: photos}}\n{surgery}")


SMALL_MODELS = [
    *_ENDS,
    "raw head",
    "detector",
    "class map",
    "tokens",
    "rare class in INT8",
    "tokens in INT8",
    *_OF_A_KIND,
]
