"""ONNX Runtime's and scikit-learn's operators, loops and sorts, against ONNX Runtime on the original graph."""

import numpy as np
import pytest

import trt_pipeline
from tests.graphs import ops, run
from tests.surgery.legalize.cases import case
from tests.surgery.legalize.test_rules import JETSON, RTX
from tests.surgery.passes import build, edit, ints, noise
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.proto import constants
from trt_pipeline.surgery.legalize.driver import CONTRIB_RULES, legalize
from trt_pipeline.surgery.support import find_unsupported

MS, ML = "com.microsoft.", "ai.onnx.ml."
TOKENS, ROWS = "float[N,5,16] x", "float[N,4] x"
W, B, GAIN = noise(16, 48) / 4, noise(48), noise(16)
LENGTHS, FLAGS = {"m": [5, 2, 3]}, {"m": [1, 1, 0, 1, 0, 1, 1]}


def stored(*shape, dtype=np.uint8):
    bounds = np.iinfo(dtype)
    return np.random.default_rng(0).integers(bounds.min, bounds.max, shape, dtype, endpoint=True)


def n_bits(attrs="", depth=64, bits=4, operands="", **more):
    blocks = -(-depth // 32)
    body = f"y = {MS}MatMulNBits<K={depth}, N=6, bits={bits}, block_size=32{attrs}>(x, q, s{operands})"
    return case(f"float[N,3,{depth}] x", body, 17, q=stored(6, blocks, 4 * bits), s=noise(6 * blocks) / 2**bits, **more)


def rotary(attrs, shape="5,16", places="N,5", half=4):
    body = f"y = {MS}RotaryEmbedding<{attrs}>(x, p, c, s)"
    return case(
        f"float[N,{shape}] x, int64[{places}] p", body, 17, {"p": [2, 0, 3]}, c=noise(9, half), s=noise(9, half, seed=1)
    )


def counting(steps, result, state="float[N,8]", step="h2 = Tanh(h)"):
    """TensorFlow's loop: the largest trip count, and a counter that the condition tests."""
    body = f"""b (int64 i, bool c, int64 j, int64 n, {state} h)
        => (bool c2, int64 j2, int64 n2, {state} h2, {state} o) {{
        j2 = Add(j, one) n2 = Identity(n) c2 = Less(j2, n) {step} o = Identity(h2) }}"""
    loop = f"k, m, last, all = Loop<body={body}>(big, first, zero, steps, x)"
    return f"{steps} first = Less(zero, steps) {loop} {result}"


COUNTER = {"zero": np.int64(0), "one": np.int64(1), "big": np.int64(2**63 - 1)}
EXACT = {
    **{name: case(TOKENS, f"y = {MS}{name}(x)") for name in ("Gelu", "FastGelu", "QuickGelu")},
    **{f"{name}, bias": case(TOKENS, f"y = {MS}{name}(x, g)", g=GAIN) for name in ("BiasGelu", "FastGelu")},
    **{
        f"conv {name}": case(
            "float[N,2,5,5] x",
            f'y = {MS}FusedConv<activation="{name}"{params}, pads=[1,1,1,1]>(x, w, b{", x" * (name == "Relu")})',
            w=noise(2, 2, 3, 3),
            b=noise(2),
        )
        for name, params in {
            "Relu": "",
            "Tanh": "",
            "LeakyRelu": ", activation_params=[0.2]",
            "Clip": ", activation_params=[0.0, 2.0]",
            "HardSigmoid": ", activation_params=[0.3, 0.4]",
        }.items()
    },
    "gemm": case(
        ROWS, f'y = {MS}FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(x, w)', w=noise(3, 4)
    ),
    "product": case(TOKENS, f"y = {MS}FusedMatMul<alpha=0.5, transB=1>(x, x)"),
    "product, batch": case("float[N,2,3,4] x", f"y = {MS}FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, x)"),
    "skip": case(TOKENS, f'n, "", "", t = {MS}SkipLayerNormalization(x, x, g, g, g) y = Add(n, t)', 14, g=GAIN),
    "skip rms": case(TOKENS, f"y = {MS}SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, g, g)", g=GAIN),
    "rms": case(TOKENS, "y = SimplifiedLayerNormalization<axis=1>(x, g)", 17, g=noise(5, 16)),
    "norm before its opset": case(TOKENS, f"n = LayerNormalization(x, g, g) y = {MS}Gelu(n)", 11, g=GAIN),
    "embedding": case(
        "int32[N,5] i, int32[N,5] s, int32[N,5] m",
        f"y, n = {MS}EmbedLayerNormalization(i, s, t, t, t, g, g, m)",
        given={"i": [3, 7, 1], "s": [0, 1], "m": [1, 1, 1, 0, 0]},
        outputs="y, n",
        t=noise(9, 16),
        g=GAIN,
    ),
    "attention": case(TOKENS, f"y = {MS}Attention<num_heads=2>(x, w, b)", w=W, b=B),
    "attention, lengths": case(
        f"{TOKENS}, int32[N] m", f"y = {MS}Attention<num_heads=2>(x, w, b, m)", given=LENGTHS, w=W, b=B
    ),
    "attention, flags and bias": case(
        f"{TOKENS}, int32[N,5,5] m",
        f'y = {MS}Attention<num_heads=4, scale=0.3, qkv_hidden_sizes=[20,20,8]>(x, w, b, m, "", a)',
        given=FLAGS,
        w=W,
        b=B,
        a=noise(1, 4, 5, 5),
    ),
    "attention, past": case(
        "float[3,5,16] x, float[2,3,2,4,8] p",
        f'y, present = {MS}Attention<num_heads=2, unidirectional=1>(x, w, b, "", p)',
        outputs="y, present",
        w=W,
        b=B,
    ),
    "heads": case(
        f"{TOKENS}, float[N,7,16] k, int32[N,7] m",
        f"y = {MS}MultiHeadAttention<num_heads=2>(x, k, k, b, m)",
        given=FLAGS,
        b=B,
    ),
    "heads, split": case(f"{TOKENS}, float[N,2,7,8] k", f"y = {MS}MultiHeadAttention<num_heads=2>(x, k, k)"),
    "heads, past": case(
        f"{TOKENS}, float[N,2,4,8] p",
        f'y, k, v = {MS}MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, "", "", "", p, p)',
        outputs="y, k, v",
    ),
    "rotary": rotary("interleaved=0"),
    "rotary, interleaved": rotary("interleaved=1", "2,5,8", "1"),
    "rotary, partial": rotary("num_heads=2, rotary_embedding_dim=4", half=2),
    "4 bits": n_bits(),
    "4 bits, zero points": n_bits(operands=', z, "", b', z=stored(6), b=noise(6)),
    "4 bits, part of a block": n_bits(depth=40),
    "8 bits": n_bits(bits=8),
    "nf4": case(
        TOKENS, f"y = {MS}MatMulBnb4<K=16, N=4, block_size=16, quant_type=1>(x, q, s)", q=stored(32), s=noise(4)
    ),
    "blocked table": case(
        "int64[N,2] i",
        f"y = {MS}GatherBlockQuantized<block_size=16, bits=8>(q, i, s)",
        given={"i": [3, 0, 1]},
        q=stored(4, 32),
        s=noise(4, 2),
    ),
    "trilu": case(TOKENS, f"y = {MS}Trilu<upper=0>(x)"),
    "grid": case("float[N,2,4,4] x, float[N,3,3,2] p", f'y = {MS}GridSample<mode="bilinear">(x, p)'),
    "linear pipeline": case(
        ROWS,
        f"""s = {ML}Scaler<offset=[1.0, 0.0, 0.5, 0.0], scale=[1.0, 2.0, 3.0, 4.0]>(x) n = {ML}Normalizer<norm="L1">(s)
        b = {ML}Binarizer<threshold=0.1>(n) i = {ML}Imputer<imputed_value_floats=[5.0], replaced_value_float=0.0>(b)
        f = {ML}ArrayFeatureExtractor(i, k) y = {ML}LinearRegressor<coefficients=[1.0, -2.0], intercepts=[3.0]>(f)""",
        k=ints(3, 1),
    ),
    **{
        f"classifier {rows} {after}": case(
            ROWS,
            f"""l, y = {ML}LinearClassifier<classlabels_ints=[7, 9], post_transform="{after}",
            coefficients={noise(4 * rows).tolist()}, intercepts={noise(rows).tolist()}>(x)""",
            outputs="l, y",
        )
        for rows, after in ((2, "SOFTMAX"), (2, "LOGISTIC"), (1, "NONE"), (1, "LOGISTIC"))
    },
    "steps from a shape": case(
        "float[N,8] x", counting("s = Shape(x) steps = Gather(s, zero)", "y = ReduceSum(all, a)"), a=ints(0), **COUNTER
    ),
    "growing state": case(
        "float[N,8] x",
        counting("steps = Add(one, one)", "y = Relu(last)", "float[N,?]", step="t = Tanh(h) h2 = Concat<axis=1>(h, t)")
        .replace(", float[N,?] o", "")
        .replace(" o = Identity(h2)", "")
        .replace(", all", ""),
        **COUNTER,
    ),
    **{
        f"sort, {name}": case(
            "float[N,4000] x",
            "r = Round(x) v, i = TopK(r, k) y = Slice(v, s, e, a) j = Slice(i, s, e, a)",
            outputs="y, j",
            k=ints(4000),
            s=ints(start),
            e=ints(end),
            a=ints(1),
        )
        for name, (start, end) in {"head": (2, 9), "tail": (-5, 2**63 - 1)}.items()
    },
    "computed window": case(
        "float[N,40,1] x", "w = HannWindow(n) y = STFT(x, h, w, n)", 17, n=np.int64(8), h=np.int64(4)
    ),
}
#: ONNX Runtime rounds their inputs to 8 bits.
ROUNDED = {
    "dynamic product": case(
        TOKENS, f"y = {MS}DynamicQuantizeMatMul(x, q, s, z, b)", q=stored(16, 48), s=abs(B) / 99, z=stored(48), b=B
    ),
    "4 bits, rounding": n_bits(", accuracy_level=4"),
    "dynamic lstm": case(
        "float[4,N,8] x",
        f"""y = {MS}DynamicQuantizeLSTM<hidden_size=8, direction="bidirectional">
        (x, q, q, "", "", "", "", "", s, z, s, z)""",
        q=stored(2, 8, 32),
        s=np.float32([0.003, 0.002]),
        z=np.uint8([128, 120]),
    ),
    "quantised attention": case(
        TOKENS,
        f'l, s, z = DynamicQuantizeLinear(x) y = {MS}QAttention<num_heads=2>(l, q, b, s, t, "", z, u)',
        q=stored(16, 48),
        b=B,
        t=np.float32(0.002),
        u=np.uint8(120),
    ),
}
CASES = EXACT | ROUNDED


def legalized(name, backend=RTX):
    model = CASES[name].model()
    return model, legalize(model, backend)


@pytest.mark.parametrize("backend", [RTX, JETSON], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_the_result_is_the_originals(name, backend):
    (model, changes), feeds = legalized(name, backend), CASES[name].feeds()
    assert changes.rewrote and not any(node.domain for node in model.graph.nodes)
    assert find_unsupported(model, backend) == []
    assert any(rule.requantises for rule in changes.rules) == (name in ROUNDED)
    actual = run(model, **feeds)
    for output, expected in run(CASES[name].model(), **feeds).items():
        assert (actual[output].shape, actual[output].dtype) == (expected.shape, expected.dtype)
        assert np.linalg.norm(actual[output] - expected) <= (2e-2 if name in ROUNDED else 1e-5) * np.linalg.norm(
            expected
        )


def test_every_rule_has_a_case():
    used = [rule for name in CASES for rule in legalized(name)[1].rules]
    assert [rule.ops for rule in CONTRIB_RULES if rule not in used] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_real_builder_takes_the_result(name, tmp_path):
    shapes = {key: values.shape for key, values in CASES[name].feeds().items()}
    assert build(legalized(name)[0], tmp_path, shapes).size_bytes


@pytest.mark.parametrize("name", ["4 bits", "4 bits, zero points"])
def test_weights_keep_their_four_bits_where_the_backend_takes_them(name):
    for backend, kept in ((RTX, True), (JETSON, False)):
        assert any(one.values.dtype.name == "int4" for one in constants(legalized(name, backend)[0])) == kept


def test_a_namesake_is_not_taken_for_the_standard_operator():
    model = case(TOKENS, f"y = {MS}Pad(x, p)", p=ints(0, 0, 0, 0, 0, 1)).model()
    assert "no operator com.microsoft::Pad" in find_unsupported(model, RTX)[0].reason


def test_a_sort_that_is_read_whole_stays():
    model = case(
        "float[N,9] x", "v, i = TopK(x, k) s = Slice(v, a, a, a) y = Concat<axis=1>(v, s)", k=ints(9), a=ints(1)
    ).model()
    assert not legalize(model, RTX).rewrote


def test_a_deformable_convolution_takes_any_size():
    body = "o = Conv<strides=[2,1]>(x, v) y = DeformConv<strides=[2,1]>(x, w, o)"
    edited = edit(case("float[N,2,H,W] x", body, v=noise(12, 2, 3, 2), w=noise(3, 2, 3, 2)).model(), "legalize")
    assert "DeformConv" not in ops(edited.model)
    for size in ((7, 9), (12, 5)):
        edited.run(x=noise(2, 2, *size))


@pytest.mark.parametrize("node", ["SimplifiedLayerNormalization(x, g)", "STFT(x, n, g, n)"])
def test_types_are_known_after_an_operator_that_onnx_cannot_infer(node):
    model = case("float[N,L,1] x, int64 n", f"a = {node} b = Relu(a) y = Neg(b)", g=GAIN).model()
    assert model.tensor("b").dtype == np.float32


def test_a_layer_with_weights_of_four_bits_runs_in_fp16(tmp_path):
    save_model(CASES["4 bits"].model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "x.npz", x=noise(8, 3, 64))
    recipe = {"source": {"onnx": tmp_path / "model.onnx"}, "samples": {"npz": tmp_path / "x.npz"}, "batch": {"max": 2}}
    bundle = trt_pipeline.run(trt_pipeline.Recipe.model_validate(recipe | {"surgery": ["legalize"]}), tmp_path / "out")
    [product] = [node for node in load_model(bundle.path / "graphs/precision.onnx").graph.nodes if node.op == "MatMul"]
    stored, scales = product.inputs[1].inputs[0].inputs
    assert (stored.values.dtype.name, scales.values.dtype.name) == ("int4", "float16")
