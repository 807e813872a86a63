"""Graphs that TensorRT-RTX refuses and `legalize` rewrites."""

from dataclasses import dataclass, field

import numpy as np

from tests.graphs import parse
from tests.surgery.passes import ints, noise
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.lookups import specs


@dataclass
class Case:
    """`body` computes y, whose type and shape are inferred. Inputs that `feeds` lacks get seeded values."""

    inputs: str
    body: str
    opset: int = 20
    weights: dict = field(default_factory=dict)
    given: dict = field(default_factory=dict)
    outputs: str = "y"

    def model(self):
        model = parse(f"g ({self.inputs}) => ({self.outputs}) {{ {self.body} }}", self.opset, **self.weights)
        for domain in ("com.microsoft", "ai.onnx.ml"):
            if f"{domain}." in self.body:
                model.header.opset_import.add(domain=domain, version=1)
        infer_shapes(model)
        return model

    def feeds(self, batch=3):
        return {
            spec.name: self._values(spec, batch, seed) for seed, spec in enumerate(specs(self.model().graph.inputs))
        }

    def _values(self, spec, batch, seed):
        shape, dtype = [batch if size < 0 else size for size in spec.shape], np.dtype(spec.dtype)
        if spec.name in self.given:
            return np.resize(np.array(self.given[spec.name], dtype), shape)
        if dtype.kind in "iu":  # over the whole range, so that overflow and the top bit matter
            bounds = np.iinfo(dtype)
            return np.random.default_rng(seed).integers(bounds.min, bounds.max, shape, dtype, endpoint=True)
        values = noise(*shape, seed=seed)
        return values > 0 if dtype.kind == "b" else values.astype(dtype)


def case(inputs, body, opset=20, given=None, outputs="y", **weights):
    return Case(inputs, body, opset, weights, given or {}, outputs)


def levels(dtype, *shape):
    bounds = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(bounds.min, bounds.max, shape, dtype, endpoint=True)


f32, i64, u8, i8 = np.float32, np.int64, np.uint8, np.int8
ROWS, CUBE, IMAGE = "float[N,8] x", "float[N,3,8] x", "float[N,2,7,9] x"

SEQUENCES = {
    "append": case(
        CUBE,
        "r = Relu(x) e = SequenceEmpty() a = SequenceInsert(e, x) b = SequenceInsert(a, r, k) "
        "y = ConcatFromSequence<axis=1>(b)",
        k=i64(0),
    ),
    "unbind": case(
        CUBE,
        "s = SplitToSequence<axis=1, keepdims=0>(x) t = SequenceErase(s, k) "
        "y = ConcatFromSequence<axis=-1, new_axis=1>(t)",
        k=i64(-2),
    ),
    "chunks": case(
        CUBE,
        "s = SplitToSequence<axis=2>(x, k) n = SequenceLength(s) i = Sub(n, o) y = SequenceAt(s, i)",
        k=i64(3),
        o=i64(1),
    ),
    "sizes": case(CUBE, "s = SplitToSequence<axis=2>(x, k) y = SequenceAt(s, i)", k=ints(1, 5, 2), i=i64(1)),
    "picked at run time": case(
        f"{ROWS}, int64 i", "r = Relu(x) s = SequenceConstruct(x, r) y = SequenceAt(s, i)", given={"i": -1}
    ),
    "map": case(
        ROWS,
        "r = Relu(x) s = SequenceConstruct(x, r) t = SequenceMap(s, x) <body = b (float[N,8] p, float[N,8] q) => "
        "(float[N,8] o) { o = Mul(p, q) }> y = ConcatFromSequence<axis=1>(t)",
    ),
    "loop": case(
        CUBE,
        "e = SequenceEmpty() s, z = Loop(n, go, e) <body = b (int64 i, bool c, seq(float) a) => (bool d, seq(float) o, "
        "float[N,8] v) { d = Identity(c) v = Gather<axis=1>(x, i) w = Neg(v) o = SequenceInsert(a, w) }> "
        "j = ConcatFromSequence<axis=0, new_axis=1>(s) y = Sub(j, z)",
        n=i64(3),
        go=True,
    ),
    "optional": case(
        ROWS, "o = Optional(x) h = OptionalHasElement(o) v = OptionalGetElement(o) y = Where(h, v, k)", k=f32(0)
    ),
}

INTEGERS = {
    "uint8 layout": case("uint8[N,4,3] x", "t = Transpose<perm=[0,2,1]>(x) s = Concat<axis=1>(t, t) y = Cast<to=1>(s)"),
    "uint8 overflow": case("uint8[N,8] x, uint8[N,8] w", "m = Mul(x, w) s = Sub(m, k) y = Div(s, k)", k=u8(7)),
    "uint8 inside": case(ROWS, "m = Greater(x, k) u = Cast<to=2>(m) y = Cast<to=1>(u)", k=f32(0)),
    "uint8 comparison": case("uint8[N,8] x", "l = Less(x, k) y = Where(l, x, k)", k=u8(200)),
    "uint8 pool": case("uint8[N,1,4,4] x", "y = MaxPool<kernel_shape=[2,2]>(x)"),
    "uint8 resize": case("uint8[N,1,H,4] x", "y = Resize(x, , s)", s=f32([1, 1, 2, 2])),
    "uint8 in a loop": case(
        "uint8[2,8] x",
        "y = Loop(n, go, x) <body = b (int64 i, bool c, uint8[2,8] a) => (bool d, uint8[2,8] o) "
        "{ d = Identity(c) o = Add(a, x) }>",
        n=i64(3),
        go=True,
    ),
    "int8 constant": case("int8[N,8] x", "a = Add(x, k) y = Clip(a, k)", k=i8(100)),
    "int16": case("int16[N,8] x, int16[N,8] w", "y = Mul(x, w)"),
    "uint16": case("uint16[N,8] x", "s = Sub(x, k) y = Cast<to=1>(s)", k=np.uint16(40000)),
    "uint32": case("uint32[N,8] x, uint32[N,8] w", "m = Mul(x, w) y = Mod(m, w)"),
    "narrowing cast": case("int64[N,8] x", "u = Cast<to=5>(x) y = Cast<to=7>(u)"),
    "uint64 order": case(
        "uint64[N,8] x, uint64[N,8] w", "y = Less(x, w) z = Max(x, w) f = Cast<to=1>(x)", outputs="y, z, f"
    ),
    "uint64 division": case(
        "uint64[N,8] x, uint64[N,8] w", "y = Div(x, w) z = Mod(x, k)", outputs="y, z", k=np.uint64(1000003)
    ),
    "mask": case("int32[N,8] x", "y = BitwiseAnd(x, k)", k=np.int32(-0x7F00FF0D)),
    "or": case("uint8[N,8] x", "y = BitwiseOr(k, x)", k=levels(u8, 8)),
    "xor": case("int64[N,8] x, int64[N,8] w", "y = BitwiseXor(x, w)"),
    "not": case("uint16[N,8] x", "y = BitwiseNot(x)"),
    "nibbles": case(
        "uint8[N,8] x",
        'h = BitShift<direction="RIGHT">(x, k) l = BitShift<direction="LEFT">(x, k) y = BitwiseOr(h, l)',
        k=u8(4),
    ),
    "shifts": case(
        "uint64[N,8] x, uint64[8] k",
        'y = BitShift<direction="RIGHT">(x, k) z = BitShift<direction="LEFT">(x, k)',
        given={"k": [0, 1, 2, 31, 32, 33, 62, 63]},
        outputs="y, z",
    ),
    "signed shift": case("int32[N,4] x", 'y = BitShift<direction="RIGHT">(x, k)', 28, k=np.int32([0, 1, 17, 31])),
    "bit cast": case("uint8[N,8] x", "y = BitCast<to=3>(x)", 26),
    "integer product": case(
        "int32[N,2,3] x, int32[3,4] w", "m = MatMul(x, w) y = Relu(m)", given={"x": [3, -2, 5, 7], "w": [1, -4, 2]}
    ),
    "any": case("bool[N,4] x", "y = ReduceMax(x, k)", k=ints(1)),
    "resized labels": case("int64[N,1,3,3] x", "t = Cast<to=6>(x) y = Resize(t, , s)", s=f32([1, 1, 2, 3])),
}

#: Powers of two make float sums exact, so no value falls on the other side of a tie.
SCALES = {"s": f32(1 / 32), "t": f32(1 / 64), "u": f32(1 / 8)}
Q, DQ = "q = QuantizeLinear(x, s, z)", "y = DequantizeLinear(r, u, z)"
QUANTISED = {
    "int32 bias": case(
        IMAGE,
        f"{Q} d = DequantizeLinear(q, s, z) v = DequantizeLinear(w, t, z) "
        "c = DequantizeLinear<axis=0>(b, p) y = Conv(d, v, c)",
        **{key: SCALES[key] for key in "st"},
        z=i8(0),
        w=levels(i8, 4, 2, 3, 3),
        b=np.int32([900, -70000, 3, 0]),
        p=f32([1e-3, 2e-3, 3e-3, 4e-3]),
    ),
    **{
        f"zero point {zero!r}": case(ROWS, f"{Q} y = DequantizeLinear(q, s, z)", s=f32(0.01), z=zero)
        for zero in (
            u8(0),
            u8(128),
            u8(77),
            i8(-3),
        )
    },
    "zero points by channel": case(
        CUBE, f"{Q} y = DequantizeLinear(q, s, z)", s=f32([0.1, 0.01, 0.02]), z=u8([1, 99, 250])
    ),
    "uint8 weights": case(
        ROWS, "v = DequantizeLinear(w, s, z) y = MatMul(x, v)", s=f32(0.01), z=u8(31), w=levels(u8, 8, 4)
    ),
    "quantised ends": case(
        "uint8[N,8] x", "d = DequantizeLinear(x, s, z) y = QuantizeLinear(d, t, z)", s=f32(0.3), t=f32(0.17), z=u8(9)
    ),
    "embedding": case(
        "int64[N,4] x",
        "r = Gather(w, x) y = DequantizeLinear(r, s, z)",
        given={"x": [4, 0, 2]},
        w=levels(i8, 5, 8),
        s=f32(0.1),
        z=i8(0),
    ),
    **{
        f"operators {zero!r}": case(
            IMAGE,
            f"{Q} c = QLinearConv<pads=[1,1,1,1]>(q, s, z, w, t, o, u, z, b) m = MaxPool<kernel_shape=[2,2]>(c) "
            f"a = com.microsoft.QLinearAdd(m, u, z, m, u, z, u, z) r = QLinearMatMul(a, u, z, v, t, o, u, z) {DQ}",
            **SCALES,
            z=zero,
            o=i8(0),
            w=levels(i8, 4, 2, 3, 3) // 2,
            b=np.int32([900, -700, 3, 0]),
            v=levels(i8, 8, 4) // 4,
        )
        for zero in (i8(0), u8(128), u8(100))
    },
    "dynamic": case(
        ROWS,
        "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) f = Cast<to=1>(p) y = Mul(f, s)",
        w=levels(i8, 8, 4) // 2,
    ),
    "integer convolution": case("uint8[N,2,5,5] x", "y = ConvInteger(x, w, z, z)", w=levels(u8, 3, 2, 2, 2), z=u8(5)),
}

SELECT = "m = Less(x, k) n = NonZero(m) t = Transpose(n)"
MASKS = {
    "elements": case(ROWS, f"{SELECT} s = GatherND(x, t) a = Neg(s) v = Log(a) y = ScatterND(x, t, v)", k=f32(0)),
    "as PyTorch writes it": case(
        CUBE,
        "r = ReduceSum<keepdims=0>(x, last) m = Less(r, k) n = NonZero(m) t = Transpose(n) s = GatherND(x, t) "
        "v = Gemm(s, w) again = Less(r, k) u = Unsqueeze(again, last) shape = Shape(x) e = Expand(u, shape) "
        "all = NonZero(e) places = Transpose(all) count = Shape<end=1>(places) flat = Reshape(v, last) "
        "cut = Slice(flat, first, count, first) y = ScatterND(x, places, cut)",
        k=f32(0),
        last=ints(-1),
        first=ints(0),
        w=noise(8, 8),
    ),
    "spread mask": case(
        f"{ROWS}, bool[N,1] r",
        "h = Shape(x) m = Expand(r, h) n = NonZero(m) t = Transpose(n) s = GatherND(x, t) v = Neg(s) "
        "y = ScatterND(x, t, v)",
    ),
    "fill": case(ROWS, f"{SELECT} c = Shape<end=1>(t) v = Expand(f, c) y = ScatterND(x, t, v)", k=f32(0), f=f32(7)),
    "mean": case(ROWS, f"{SELECT} s = GatherND(x, t) y = ReduceMean(s) z = ReduceMax(s)", outputs="y, z", k=f32(0)),
    "constant mask": case(ROWS, "n = NonZero(m) y = Gather<axis=1>(x, n)", m=noise(8) > 0),
    "compress": case(ROWS, "y = Compress<axis=1>(x, m)", m=noise(6) > 0),
}

INDICES = {"i": [0, 3, -1, 3, 1, 0, -4]}
SCATTERS = {
    **{
        f"scatter {kind}": case(
            "float[N,4,3] x, int64[N,5,2] i, float[N,5,2] u",
            f'y = ScatterElements<axis=1, reduction="{kind}">(x, i, u)',
            given=INDICES,
        )
        for kind in ("add", "mul", "max", "min")
    },
    "scatter of rows": case(
        "float[N,4,3] x, int64[N,5,1] i, float[N,5,3] u",
        's = Shape(u) e = Expand(i, s) y = ScatterElements<axis=-2, reduction="add">(x, e, u)',
        given=INDICES,
    ),
    "histogram": case(
        "int32[4] x, int32[N] i, int32[N] u",
        'y = ScatterElements<reduction="add">(x, i, u)',
        given=INDICES | {"x": 0, "u": 1},
    ),
    **{
        f"scatter nd {kind}": case(
            "float[4,5,2] x, int64[N,3,2] i, float[N,3,2] u",
            f'y = ScatterND<reduction="{kind}">(x, i, u)',
            given=INDICES,
        )
        for kind in ("add", "max")
    },
}

SCATTERS["ring buffer"] = case(
    "float[N,5,2] x, float[N,3,2] u, int64[N] i", 'y = TensorScatter<mode="circular">(x, u, i)', 24, {"i": [0, 4, 7]}
)

MODE = "coordinate_transformation_mode"
WINDOWS = {
    "antialias": case(IMAGE, 'y = Resize<mode="linear", antialias=1>(x, , s)', s=f32([1, 1, 0.6, 0.4])),
    "antialias to a size": case(
        IMAGE,
        'h = Shape<end=2>(x) s = Concat<axis=0>(h, k) y = Resize<mode="cubic", antialias=1>(x, , , s)',
        k=ints(3, 12),
    ),
    "symmetric": case(
        IMAGE, f'y = Resize<mode="linear", {MODE}="half_pixel_symmetric">(x, , s)', s=f32([1, 1, 1.3, 2.5])
    ),
    "crop": case(
        "float[3,2,7,9] x",
        f'y = Resize<mode="linear", {MODE}="tf_crop_and_resize", extrapolation_value=9.0>(x, r, , s)',
        r=f32([0, 0, 0.2, 0.5, 1, 1, 1.3, 0.9]),
        s=ints(3, 2, 4, 4),
    ),
    "aspect": case(IMAGE, 'y = Resize<axes=[2,3], keep_aspect_ratio_policy="not_larger">(x, , , s)', s=ints(5, 5)),
    "some axes": case(IMAGE, "y = Resize<axes=[3,2]>(x, , , s)", s=ints(4, 10)),
    "dilated max": case(
        "float[N,2,H,9] x", "y = MaxPool<kernel_shape=[2,3], dilations=[2,2], pads=[1,0,1,1], strides=[1,2]>(x)"
    ),
    **{
        f"dilated mean {include}": case(
            IMAGE,
            f"y = AveragePool<kernel_shape=[2,3], dilations=[2,2], pads=[1,1,0,0], strides=[2,3], ceil_mode=1, "
            f"count_include_pad={include}>(x)",
        )
        for include in (0, 1)
    },
    "last window": case(IMAGE, "y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)"),
    "p of 3": case(IMAGE, 'y = LpPool<kernel_shape=[2,2], p=3, auto_pad="SAME_LOWER">(x)'),
    "unread indices": case(IMAGE, "y, i = MaxPool<kernel_shape=[2,2]>(x)"),
    "indices": case(
        IMAGE, "r = Relu(x) y, z = MaxPool<kernel_shape=[3,2], pads=[1,1,1,0], storage_order=1>(r)", outputs="y, z"
    ),
    "unpool": case(
        "float[N,2,4,6] x",
        "p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i)",
    ),
    "col2im": case(
        "float[N,12,15] x",
        "y = Col2Im<pads=[1,0,1,0], strides=[2,1], dilations=[1,2]>(x, s, b)",
        s=ints(5, 7),
        b=ints(3, 2),
    ),
    "deform": case(
        "float[N,4,5,6] x, float[N,24,3,5] o, float[N,12,3,5] m",
        "y = DeformConv<group=2, offset_group=2, pads=[1,0,1,0], strides=[2,1]>(x, w, o, b, m)",
        w=noise(6, 2, 3, 2),
        b=noise(6),
    ),
    "roi align": case(
        "float[2,3,7,9] x, float[N,4] r, int64[N] i",
        "y = RoiAlign<output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.5>(x, r, i)",
        given={"r": [1, 2, 9, 7, -6, -3, 4, 5, 10, 8, 25, 19], "i": [1, 0, 1]},
    ),
}

HEADS = "float[N,4,3,8] q, float[N,2,5,8] k, float[N,2,5,8] v"
OTHERS = {
    "unread statistics": case(CUBE, "y, mean, scale = LayerNormalization(x, w)", w=noise(8)),
    "statistics": case(CUBE, "y, z, f = LayerNormalization(x, w)", outputs="y, z, f", w=noise(8)),
    "softcap": case(HEADS, "y = Attention<softcap=2.0>(q, k, v)", 23),
    "past": case(f"{HEADS}, float[N,2,2,8] p", "y, z, f = Attention(q, k, v, , p, p)", 23, outputs="y, z, f"),
    "padded keys": case(f"{HEADS}, int64[N] n", "y = Attention(q, k, v, , , , n)", 24, given={"n": [2, 5, 3]}),
    "affine grid": case(
        "float[N,2,3] x", "n = Shape<end=1>(x) s = Concat<axis=0>(n, k) y = AffineGrid(x, s)", k=ints(1, 4, 5)
    ),
    "centre crop": case(IMAGE, "y = CenterCropPad<axes=[2,3]>(x, k)", k=ints(4, 12)),
    "loss": case(f"{ROWS}, int64[N] i", 'y = SoftmaxCrossEntropyLoss<reduction="none">(x, i)', given={"i": [7, 0, 2]}),
    "channel order": case("float[N,2,4,6] x", 'y = SpaceToDepth<blocksize=2, mode="CRD">(x)', 28),
    "rfft": case("float[N,8,3,1] x", "y = DFT<axis=1, onesided=1>(x)", 17),
    "inverse fft": case("float[N,3,6,2] x", "y = DFT<inverse=1>(x, n)", n=i64(8)),
    "cumprod": case(CUBE, "y = CumProd<reverse=1, exclusive=1>(x, k) z = CumProd(x, k)", 26, outputs="y, z", k=i64(-1)),
    "determinant": case("float[N,3,3] x", "y = Det(x)"),
    "float modulo": case(f"{ROWS}, float[8] w", "y = Mod(x, w)", 28),
    "vector": case("float[4] x, float[2,4,3] w", "y = MatMul(x, w) z = ArgMax(x)", outputs="y, z"),
}


def counting_loop(limit="most", stop="Less(j2, steps)", before="", inputs=ROWS):
    """It stacks a row for each round."""
    return case(
        inputs,
        f"{before} k, last, y = Loop({limit}, yes, zero, x) <body = b (int64 i, bool c, int64 j, float[N,8] h) => "
        f"(bool c2, int64 j2, float[N,8] h2, float[N,8] o) {{ j2 = Add(j, one) h2 = Tanh(h) o = Identity(h2) "
        f"top = ReduceMax<keepdims=0>(h2) c2 = {stop} }}>",
        most=i64(20),
        yes=np.bool_(True),
        zero=i64(0),
        one=i64(1),
        steps=i64(5),
        half=f32(0.5),
    )


LOOPS = {"early stop": counting_loop(), "while": counting_loop(limit='""')}
VOLUME = "float[N,2,3,4,5] x, float[N,2,3,4,3] p"
#: What only classic TensorRT 10 refuses, or refuses too.
CLASSIC = {
    "fp16 stft": case("float16[N,32,1] x", "y = STFT(x, step, w)", step=i64(4), w=noise(8).astype(np.float16)),
    "complex stft": case("float[N,20,2] x", 'y = STFT<onesided=0>(x, step, "", n)', step=i64(3), n=i64(6)),
    "dft": OTHERS["rfft"],
    "integer product": case("int32[N,4] x, int32[4,3] w", "y = MatMul(x, w)", given={"x": range(9), "w": range(-4, 7)}),
    "ellipsis": case("float[N,2,3,4] x, float[N,2,4,5] w", 'y = Einsum<equation="...ab,...bc->...ca">(x, w)'),
    "implicit ellipsis": case("float[N,2,3,4] x, float[4,5] w", 'y = Einsum<equation="b...j, ja">(x, w)'),
    "square": case("int64[N,4] x", "y = Pow(x, k)", given={"x": range(-3, 9)}, k=f32(2)),
    "power": case("int64[N,4] x, int64[4] k", "y = Pow(x, k)", given={"x": [-3, 2, -1, 1, 5], "k": [0, 13, -3, 4]}),
    "flat attention": case("float[N,3,8] q", "y = Attention<q_num_heads=2, kv_num_heads=2>(q, q, q)", 23),
    "uneven pads": case(
        "float[N,2,5,6] x, float[N,8,5,5] o", "y = DeformConv<pads=[1,0,0,0]>(x, w, o)", w=noise(3, 2, 2, 2)
    ),
    **{
        f"volume {mode} {padding} {aligned}": case(
            VOLUME, f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>(x, p)'
        )
        for mode in ("linear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for aligned in (0, 1)
    },
}

CASES = LOOPS | SEQUENCES | INTEGERS | QUANTISED | MASKS | SCATTERS | WINDOWS | OTHERS
