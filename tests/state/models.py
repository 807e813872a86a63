"""Small models with state. Each function writes one, and returns its recipe."""

import json

import numpy as np

from tests.graphs import write
from tests.inputs.words import TOKENIZER, WORDS
from tests.kinds.models import recipe, save

RATE = 0.004


def _normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def slow_average(folder):
    """In FP16 its state stops moving while it is still far from the input, though every single step is right."""
    graph = """g (float[B,8] x, float[B,8] h) => (float[B,8] y, float[B,8] h_next) {
        a = MatMul(x, w1) d = Sub(a, h) s = Mul(d, rate) h_next = Add(h, s) y = MatMul(h_next, w2) }"""
    write(folder / "model.onnx", graph, w1=_normal(8, 8), w2=_normal(8, 8).T.copy(), rate=np.float32(RATE))
    np.savez(folder / "in.npz", x=np.repeat(_normal(2, 1, 8), 900, axis=1))
    return recipe(folder, "state: {h: h_next}\nbatch: {min: 1, opt: 2, max: 2}\nsamples: {npz: in.npz, limit: 8}\n")


def scattered(folder):
    """Each step writes one row of a fixed cache."""
    graph = """g (float[1,1,1,8] x, int64[1] place, float[1,1,6,8] cache)
        => (float[1,1,1,8] y, float[1,1,6,8] cache_out) {
        a = MatMul(x, w) cache_out = TensorScatter(cache, a, place) t = Transpose<perm=[0,1,3,2]>(cache_out)
        s = MatMul(x, t) y = MatMul(s, cache_out) }"""
    write(folder / "model.onnx", graph, 24, w=_normal(8, 8))
    np.savez(folder / "in.npz", x=_normal(2, 6, 1, 1, 8), place=np.tile(np.arange(6), (2, 1)))
    return recipe(folder, "state: {cache: cache_out}\nsamples: {npz: in.npz}\n")


DECODER = {
    "table": _normal(len(WORDS), 16),
    "places": _normal(600, 16),
    "wq": _normal(16, 16) / 4,
    "head": _normal(16, len(WORDS)),
}
PROMPTS = ["a good film", "bad", "film a bad film", "good good"]


def decoder(folder, *, position="position_ids", hidden="future"):
    """One head of causal attention under Optimum's names. The arguments plant faults."""
    graph = f"""g (int64[B,T] input_ids, int64[B,S] attention_mask, int64[B,T] position_ids,
        float[B,P,16] "past_key_values.0.key")
        => (float[B,T,{len(WORDS)}] logits, float[B,S,16] "present.0.key") {{
        total = Shape<start=1>(attention_mask) n = Squeeze(total) keys = Range(zero, n, one)
        stuck = Min(position_ids, three) e = Gather(table, input_ids) p = Gather(places, {position}) x = Add(e, p)
        "present.0.key" = Concat<axis=1>("past_key_values.0.key", x)
        q = MatMul(x, wq) k = Transpose<perm=[0,2,1]>("present.0.key") s = MatMul(q, k)
        own = Unsqueeze(position_ids, last) future = Greater(keys, own)
        age = Sub(own, keys) old = Greater(age, twelve) both = Or(future, old)
        masked = Where({hidden}, fill, s) weights = Softmax(masked) mixed = MatMul(weights, "present.0.key")
        h = Add(x, mixed) logits = MatMul(h, head) }}"""
    numbers = {"zero": 0, "one": 1, "three": 3, "twelve": 12, "last": [2]}
    constants = {name: np.int64(value) for name, value in numbers.items()} | {"fill": np.float32(-1e4)}
    save(folder, graph, {"trt_pipeline.tokenizer": TOKENIZER}, **DECODER, **constants)
    (folder / "prompts.txt").write_text("\n".join(PROMPTS))
    profiles = [
        {
            "*_ids": _range([1, 1], [1, 4], [1, 8]),
            "attention_mask": _range([1, 1], [1, 4], [1, 8]),
            "past*": [1, 0, 16],
        },
        {
            "*_ids": [1, 1],
            "attention_mask": _range([1, 2], [1, 9], [1, 48]),
            "past*": _range([1, 1, 16], [1, 8, 16], [1, 47, 16]),
        },
    ]
    return recipe(
        folder,
        f"state: {{past_key_values.*: present.*}}\nsamples: {{text: prompts.txt}}\nprofiles: {json.dumps(profiles)}\n",
    )


def _range(*corners):
    return dict(zip(("min", "opt", "max"), corners, strict=True))


def decoder_logits(tokens):
    """The same model in numpy, with no cache."""
    x = DECODER["table"][tokens] + DECODER["places"][: len(tokens)]
    scores = np.where(np.tri(len(tokens)), x @ DECODER["wq"] @ x.T, -np.inf)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return (x + weights / weights.sum(axis=1, keepdims=True) @ x) @ DECODER["head"]
