import weakref

import numpy as np

from tests.graphs import parse
from tests.precision.lowering import W, X, lower
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.precision.ranges import Range, RangeMeter

BRANCHES = """g (float[4,32] x, bool c) => (float[4,32] y) {
    a = MatMul(x, w)
    y = If(c) <then_branch = t () => (float[4,32] p) { s = Mul(a, a)  r = Sqrt(s)  p = MatMul(r, w) },
               else_branch = e () => (float[4,32] q) { n = Neg(a)  q = MatMul(n, w) }> }"""
YES, NO = np.array(True), np.array(False)


def ranges(model, *batches):
    infer_shapes(model)
    return measured(model, batches)


def measured(model, batches):
    meter = RangeMeter(model, 1)
    for feeds in batches:
        meter.add(feeds)
    return meter.ranges()


def test_covers_all_batches_whatever_their_shapes():
    model = parse("g (float[N] x) => (float[N] y) { t = Mul(x, k)  y = Identity(t) }", k=np.float32(-2))
    found = ranges(model, *({"x": np.array(values, np.float32)} for values in ([1, 2], [], [-5, 0, 1])))
    assert [found[name] for name in "xky"] == [Range(-5, 2), Range(-2, -2), Range(-4, 10)]


def test_no_batch_is_kept():
    alive = []

    def batches():
        for _ in range(20):
            assert sum(reference() is not None for reference in alive) <= 1
            alive.append(weakref.ref(x := X.copy()))
            yield {"x": x}

    model = parse("g (float[4,32] x) => (float[4,32] y) { y = Neg(x) }")
    assert measured(model, batches())["y"].high == -X.min()


def test_sees_every_round_of_nested_bodies():
    model = parse(
        """g (float x, int64 n) => (float y, float[N] all) {
            y, all = Loop(n, , x) <body = b (int64 i, bool go, float s) => (bool on, float t, float seen) {
                on = Identity(go)  big = Greater(s, limit)  seen = Identity(s)
                t = If(big) <then_branch = p () => (float u) { u = Div(s, s) },
                             else_branch = q () => (float v) { v = Mul(s, ten) }> }> }""",
        limit=np.float32(500),
        ten=np.float32(10),
    )
    found = ranges(model, *({"x": np.float32(2), "n": np.int64(n)} for n in (5, 0)))
    assert (found["u"], found["v"], found["s"]) == (Range(1, 1), Range(10, 2000), Range(1, 2000))


def test_each_branch_is_converted_by_its_own_ranges():
    result = lower(parse(BRANCHES, w=W), {"x": X * 300, "c": YES}, {"x": X, "c": NO})
    assert result.kept.keys() == {"y", "s", "r"}
    assert result.record.weight_coverage == 1


def test_a_branch_that_no_sample_takes_stays_fp32():
    result = lower(parse(BRANCHES, w=W), {"x": X * 300, "c": NO})
    assert "no sample reaches it" in result.kept["s"]
    assert result.error(x=X * 300, c=YES) < 2e-3


def test_loop_and_scan_bodies_are_narrow_around_an_fp32_state():
    loop = """g (float[4,32] x) => (float[4,32] y) {
        y = Loop(n, , x) <body = b (int64 i, bool go, float[4,32] s) => (bool on, float[4,32] t) {
            on = Identity(go)  h = MatMul(s, w)  t = Tanh(h) }> }"""
    scan = """g (float[4,32] x) => (float[4,32] y) {
        last, y = Scan(start, x) <num_scan_inputs = 1,
            body = b (float[32] s, float[32] row) => (float[32] t, float[32] out) {
                h = MatMul(s, w)  t = Add(h, row)  out = Neg(t) }> }"""
    for text in (loop, scan):
        result = lower(parse(text, w=W, n=np.int64(3), start=X[0]), {"x": X})
        assert [result.dtype(name) for name in "sht"] == ["float32", "float16", "float32"]


def test_a_sum_that_overflows_only_at_the_largest_shape_stays_fp32():
    text = """g (float[N,32] x) => (float[1,32] y) {
        a = MatMul(x, w)  b = Abs(a)  s = ReduceSum(b, axes)  top = ReduceMax(s)  r = Div(s, top)  y = MatMul(r, w) }"""
    small, large = {"x": X * 50}, {"x": np.tile(X * 50, (1000, 1))}
    model = parse(text, w=W, axes=np.array([0]))
    assert not lower(model, small).kept
    assert lower(model, small, large).kept.keys() == {"s", "top", "r"}
