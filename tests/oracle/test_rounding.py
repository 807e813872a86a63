import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.graphs import parse, parse_proto, run
from trt_pipeline.oracle.session import Session

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def test_an_inner_overflow_shows():
    model = parse("g (float16[2] x) => (float16[2] y) { s = Mul(x, x)  y = Div(s, x) }")
    y = run(model, x=np.array([3, 300], np.float16))["y"]
    assert y.dtype == np.float16
    assert y.tolist() == [3, np.inf]


@pytest.mark.parametrize("name", TYPES)
def test_agrees_bit_for_bit_with_the_onnx_reference(name):
    rng = np.random.default_rng(0)
    text = f"""g ({name}[8,600] x) => ({name}[600,8] y) {{
        a = Mul(x, w)  b = Add(a, x)  t = Transpose(b)  c = Mul(t, t)  y = Sub(c, t) }}"""
    w, x = (rng.normal(size=shape).astype(TYPES[name]) for shape in (600, (8, 600)))
    [expected] = ReferenceEvaluator(parse_proto(text, w=w)).run(None, {"x": x})
    y = run(parse(text, w=w), x=x)["y"]
    assert y.dtype == expected.dtype
    assert y.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", TYPES)
def test_inner_tensors_can_be_tapped_and_fed_in_their_own_type(name):
    model = parse(f"g ({name}[1] x) => ({name}[1] y) {{ s = Add(x, x)  y = Mul(s, s) }}")
    three = np.array([3], TYPES[name])
    tapped = Session(model, ["s", "x"]).run({"x": three})
    assert (tapped["s"].dtype, tapped["s"].item(), tapped["x"].item()) == (three.dtype, 6, 3)
    assert Session(model, inputs=["s"]).run({"s": three})["y"].item() == 9


def test_rounds_behind_fp32_inputs_and_outputs():
    model = parse("""g (float[1] x) => (float[1] y) {
        h = Cast<to=10>(x)  r = Identity(h)  y = Cast<to=1>(r) }""")
    assert run(model, x=np.array([2049], np.float32))["y"].item() == 2048


@pytest.mark.parametrize(("name", "stuck_at"), [("float16", 2048), ("bfloat16", 256)])
def test_rounds_in_a_loop_body(name, stuck_at):
    model = parse(
        f"""g ({name} x) => ({name} y) {{
            y = Loop(n, , x) <body = b (int64 i, bool go, {name} s) => (bool on, {name} t) {{
                on = Identity(go)  u = Add(s, one)  t = Add(u, one) }}> }}""",
        n=np.int64(1500),
        one=np.array(1, TYPES[name]),
    )
    assert run(model, x=np.array(0, TYPES[name]))["y"].item() == stuck_at


def test_rounds_inside_functions():
    model = parse("""g (float16[1] x) => (float16[1] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 17]> f (a) => (b) { s = Mul(a, a)  b = Div(s, a) }""")
    assert run(model, x=np.array([300], np.float16))["y"].item() == np.inf


def test_a_spelled_out_norm_is_not_fused_past_its_rounding():
    model = parse(
        """g (float16[1,2] x) => (float16[1,2] y) {
            m = ReduceMean<axes=[-1]>(x)  c = Sub(x, m)  p = Pow(c, two)  v = ReduceMean<axes=[-1]>(p)
            e = Add(v, eps)  s = Sqrt(e)  n = Div(c, s)  k = Mul(n, gain)  y = Add(k, bias) }""",
        two=np.float16(2),
        eps=np.float16(1e-3),
        gain=np.ones(2, np.float16),
        bias=np.zeros(2, np.float16),
    )
    assert not run(model, x=np.array([[-300, 300]], np.float16))["y"].any()


@pytest.mark.parametrize("name", TYPES)
def test_rows_of_a_narrow_table_are_read_exactly(name):
    table = np.random.default_rng(0).normal(size=(100, 16)).astype(TYPES[name])
    model = parse(f"g (int64[2] i) => ({name}[2,16] y) {{ r = Gather(table, i)  y = Neg(r) }}", table=table)
    assert (run(model, i=np.array([7, 99]))["y"] == -table[[7, 99]]).all()


def test_an_optimised_convolutional_graph_still_rounds_after_every_node():
    graph = """g (float16[1,16,4,4] x) => (float16[1,16,4,4] y, float16[1,16,4,4] z) {
        up = Conv(x, large) active = Relu(up) y = Conv(active, small)
        same = Conv(x, unit) more = Add(same, offset) less = Sub(more, offset) z = Conv(less, unit) }"""
    unit = np.eye(16, dtype=np.float16)[:, :, None, None]
    model = parse(graph, unit=unit, large=unit * 1024, small=unit / 1024, offset=np.float16(2048))
    outputs = run(model, x=np.full((1, 16, 4, 4), 100.75, np.float16))
    assert not np.isfinite(outputs["y"]).any() and (outputs["z"] == 100).all()
