import ml_dtypes
import numpy as np
import pytest
from pydantic import ValidationError

from tests.graphs import ops, parse, run
from tests.precision.lowering import W, X, lower, normal
from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.graph.proto import constants, to_proto
from trt_pipeline.precision.lower import PrecisionGoal, describe_precision, lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.records.comparison import Criteria, Tolerance


def mlp():
    return parse(
        """g (float[N,32] x) => (float[N,32] y) {
            [first] a = MatMul(x, w)  [act] b = Tanh(a)  [second] c = MatMul(b, w)  [last] y = Relu(c) }""",
        w=W,
    )


@pytest.mark.parametrize(("name", "dtype", "limit"), [("fp16", "float16", 2e-3), ("bf16", "bfloat16", 2e-2)])
def test_a_tame_graph_is_narrow_between_two_casts(name, dtype, limit):
    model = mlp()
    before = to_proto(model)
    result = lower(model, {"x": X}, type=name, tolerance=limit)
    assert ops(result.model) == ["Cast", "MatMul", "Tanh", "MatMul", "Relu", "Cast"]
    assert [result.dtype(tensor) for tensor in "xabcwy"] == ["float32", *[dtype] * 4, "float32"]
    assert (result.record.weight_coverage, result.record.node_coverage, result.record.casts) == (1, 1, 2)
    assert limit / 100 < result.error(x=normal(9, 32)) < limit
    assert to_proto(model) == before


def test_a_graph_without_layers_is_converted_too():
    result = lower(parse("g (float[4,32] x) => (float[4,32] y) { y = Relu(x) }"), {"x": X})
    assert ops(result.model) == ["Cast", "Relu", "Cast"]


def test_bf16_raises_the_opset_to_where_convolutions_have_it():
    model = parse("g (float[1,4,8,8] x) => (float[1,4,8,8] y) { y = Conv(x, w) }", 12, w=normal(4, 4, 1, 1))
    result = lower(model, {"x": normal(1, 4, 8, 8)}, type="bf16")
    assert (result.model.opset, result.dtype("w")) == (22, "bfloat16")


def test_an_old_opset_and_local_functions_are_converted():
    old = parse("g (float[4,32] x) => (float[4,32] y) { a = MatMul(x, w)  y = Clip<min=0.0>(a) }", 9, w=W)
    called = parse(
        """g (float[4,32] x) => (float[4,32] y) { y = local.f(x, w) }
        <domain: "local", opset_import: ["": 17]> f (a, b) => (c) { c = MatMul(a, b) }""",
        w=W,
    )
    assert [lower(model, {"x": X}).record.node_coverage for model in (old, called)] == [1, 1]


def test_an_output_that_feeds_other_nodes_is_cast_once():
    model = parse("g (float[4,32] x) => (float[4,32] a, float[4,32] y) { a = MatMul(x, w) y = MatMul(a, w) }", w=W)
    assert lower(model, {"x": X}).record.casts == 3


def test_a_shared_weight_is_stored_once_for_each_type_that_needs_it():
    assert len(constants(lower(mlp(), {"x": X}).model)) == 1
    mixed = lower(mlp(), {"x": X}, keep_fp32={"nodes": ["first"]})
    assert sorted(weight.values.dtype.name for weight in constants(mixed.model)) == ["float16", "float32"]


def test_existing_casts_are_retargeted_and_not_doubled():
    model = parse(
        """g (uint8[4,32] x) => (float[4,32] y) {
            f = Cast<to=1>(x)  a = MatMul(f, w)  same = Cast<to=1>(a)  on = Greater(a, zero)  m = Cast<to=1>(on)
            b = Mul(same, m)  y = MatMul(b, w) }""",
        w=W,
        zero=np.float32(0),
    )
    result = lower(model, {"x": np.abs(X * 50).astype(np.uint8)})
    assert [result.dtype(name) for name in ("f", "same", "m")] == ["float16"] * 3
    assert result.record.casts == 1


def test_narrow_inputs_and_outputs():
    result = lower(mlp(), {"x": X}, narrow_inputs=True, narrow_outputs=["y"])
    assert ops(result.model) == ["MatMul", "Tanh", "MatMul", "Relu"]
    assert run(result.model, x=X.astype(np.float16))["y"].dtype == np.float16
    with pytest.raises(CheckFailed, match=r'"x" reaches .* overflows FP16'):
        lower(mlp(), {"x": X * 1e5}, narrow_inputs=True)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"keep_fp32": {"ops": ["Tanh", "Softmax"]}}, {"b"}),
        ({"keep_fp32": {"nodes": ["sec*"]}}, {"c", "y"}),
        ({"keep_fp32": {"ops": ["MatMul"]}, "force": {"nodes": ["second"]}}, {"a"}),
        ({"keep_fp32": {"nodes": ["act"]}, "force": {"ops": ["Tanh"]}}, {"b"}),
    ],
)
def test_the_recipe_can_choose_nodes_and_operators(options, kept):
    assert lower(mlp(), {"x": X}, **options).kept.keys() == kept


def test_forcing_overrules_the_headroom_but_not_the_check():
    model = parse("g (float[4,32] x) => (float[4,32] y) { s = Mul(x, x)  q = Div(s, x)  y = MatMul(q, w) }", w=W)
    force = {"ops": ["Mul", "Div"]}
    assert not lower(model, {"x": np.abs(X) + 200}, force=force).kept
    with pytest.raises(CheckFailed, match='first bad tensor is "s"'):
        lower(model, {"x": np.abs(X) + 300}, force=force, max_promoted=0.5)


@pytest.mark.parametrize(
    ("options", "message", "key"),
    [
        ({"keep_fp32": {"nodes": ["frist"]}}, 'Did you mean "first"', ("keep_fp32", "nodes", 0)),
        ({"force": {"ops": ["Tanh", "Matmul"]}}, 'Did you mean "MatMul"', ("force", "ops", 1)),
        ({"narrow_outputs": ["c"]}, 'no FP32 output "c"', ("narrow_outputs", 0)),
    ],
)
def test_a_wrong_name_is_blamed_on_its_key(options, message, key):
    with pytest.raises(InputError, match=message) as caught:
        lower(mlp(), {"x": X}, **options)
    assert caught.value.key == ("precision", *key)


def test_contradictory_options_are_refused():
    with pytest.raises(ValidationError, match="both keep_fp32 and force"):
        PrecisionOptions(keep_fp32={"ops": ["Add"]}, force={"ops": ["Add"]})


def test_a_graph_that_is_narrow_already_stays_intact():
    model = lower(mlp(), {"x": X}, keep_fp32={"ops": ["Tanh"]}).model
    again = lower(model, {"x": X}, max_promoted=0.5)
    assert to_proto(again.model).graph.node == to_proto(model).graph.node
    assert "FP16 already" in again.record.warnings[0]
    with pytest.raises(InputError, match="Set precision to fp16"):
        lower(model, {"x": X}, type="bf16")


def test_weights_stored_narrow_and_cast_up_do_not_pass_for_a_narrow_graph():
    text = "g (float[4,32] x) => (float[4,32] y) { w = Cast<to=1>(stored)  y = MatMul(x, w) }"
    assert lower(parse(text, stored=W.astype(np.float16)), {"x": X}).record.node_coverage == 1


@pytest.mark.parametrize("zero", [np.int8(0), np.array(0, ml_dtypes.float8_e4m3fn)])
def test_quantised_layers_stay_intact_among_narrow_ones(zero):
    model = parse(
        """g (float[4,32] x) => (float[4,32] y) {
            a = MatMul(x, v)
            aq = QuantizeLinear(a, s, z)  ad = DequantizeLinear(aq, s, z)
            wq = QuantizeLinear(w, t, z)  wd = DequantizeLinear(wq, t, z)  wt = Transpose(wd)
            b = MatMul(ad, wt)  c = Relu(b)  cq = QuantizeLinear(c, s, z)  cd = DequantizeLinear(cq, s, z)
            y = Add(cd, cd) }""",
        19,
        v=np.eye(32, dtype=np.float32),
        w=W,
        s=np.float32(0.03),
        t=np.float32(0.005),
        z=zero,
    )
    result = lower(model, {"x": X.astype(np.float16).astype(np.float32)})
    assert result.dtype("a") == "float16"
    before, after = ({node.name: node for node in to_proto(m).graph.node} for m in (model, result.model))
    assert [node.output[0] for name, node in before.items() if node != after[name]] == ["a", "aq"]
    assert result.error(x=X.astype(np.float16).astype(np.float32)) == 0


def test_an_fp32_graph_is_never_handed_over_as_fp16():
    model = parse("g (float[4,32] x) => (float[4,32] y) { s = Mul(x, x)  y = Div(s, x) }")
    with pytest.raises(CheckFailed, match=r'no node can be FP16.*"s" reaches'):
        lower(model, {"x": X + 300})
    record = lower(model, {"x": X}, exact=["y"]).record
    assert (record.type, record.node_coverage, len(record.warnings)) == ("fp32", 0, 1)


def test_judges_against_the_given_outputs():
    exact = run(mlp(), x=X)["y"]
    rounded = run(lower(mlp(), {"x": X}).model, x=X)["y"]
    limit = Criteria(default=Tolerance(absolute=1.1 * float(np.abs(rounded - exact).max())))
    options = PrecisionOptions(max_promoted=0)
    lower_precision(mlp(), options, PrecisionGoal([{"x": X}], limit))
    narrow = lower(mlp(), {"x": X}).model

    def mirrored(feeds):
        return {"y": 2 * run(mlp(), **feeds)["y"] - run(narrow, **feeds)["y"]}

    with pytest.raises(CheckFailed, match='misses the tolerance in "y"'):
        lower_precision(mlp(), options, PrecisionGoal([{"x": X}], limit, expected=mirrored))


def test_rounding_is_not_blamed_for_a_fault_of_the_fp32_graph():
    goal = PrecisionGoal([{"x": X}], Criteria(default=Tolerance(relative=1e-2)), expected=lambda _: {"y": X})
    record = lower_precision(mlp(), PrecisionOptions(), goal)[1]
    assert "the FP32 graph itself fails" in record.warnings[0]
    with pytest.raises(CheckFailed, match=r"FP32 graph itself fails.*NaN"):
        lower(mlp(), {"x": X * np.nan})


def test_warns_when_most_layers_stay_fp32():
    [warning] = lower(mlp(), {"x": X}, keep_fp32={"ops": ["MatMul"]}).record.warnings
    assert "100% of the weights stay FP32" in warning


def test_an_operator_that_tensorrt_cannot_build_in_bf16_stays_fp32():
    text = "g (float[1,4,8] x) => (float[1,4,8] y) { a = Conv(x, w)  [up] y = ConvTranspose(a, w) }"
    model, feeds = parse(text, w=normal(4, 4, 1)), {"x": normal(1, 4, 8)}
    assert lower(model, feeds, type="bf16").kept == {"y": "TensorRT has no BF16 ConvTranspose"}
    with pytest.raises(InputError, match='node "up" cannot be BF16'):
        lower(model, feeds, type="bf16", force={"nodes": ["up"]})


def test_describes_an_fp32_graph():
    record = describe_precision(mlp(), "fp32")
    assert (record.type, record.weight_coverage, record.node_coverage) == ("fp32", 0, 0)
