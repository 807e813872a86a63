import numpy as np
import pytest

from tests.graphs import parse, run
from tests.precision.lowering import W, lower, normal

LOWEST = np.finfo(np.float32).min
KEEP = "k = Cast<to=1>(keep)  hide = Sub(one, k)  bias = Mul(hide, fill)"
MASKS = {
    "added": f"{KEEP}  masked = Add(scores, bias)",
    "selected": "k = Cast<to=9>(keep)  masked = Where(k, scores, fill)",
    "added before scaling": f"{KEEP}  m = Add(scores, bias)  masked = Div(m, two)",
    "causal and padded": f"{KEEP}  c = Where(causal, scores, fill)  masked = Add(c, bias)",
    "with a position bias": f"{KEEP}  both = Add(position, bias)  masked = Add(both, scores)",
    "compared with its own constant": f"""{KEEP}  hidden = Equal(bias, fill)  again = Where(hidden, fill, zero)
        m = Add(scores, again)  masked = Cast<to=1>(m)""",
}
X = normal(3, 4, 32, scale=0.2)
UNPADDED = np.ones((3, 1, 4), np.int64)
PADDED = np.array([[[1, 1, 1, 1]], [[1, 1, 0, 0]], [[0, 0, 0, 0]]])


def attention(mask, fill, keep="int64"):
    return parse(
        f"""g (float[3,4,32] x, {keep}[3,1,4] keep) => (float[3,4,32] y) {{
            q = MatMul(x, w)  kt = Transpose<perm=[0,2,1]>(x)  scores = MatMul(q, kt)  {mask}
            p = Softmax(masked)  y = MatMul(p, x) }}""",
        w=W,
        causal=np.tri(4, dtype=bool),
        position=normal(4, 4),
        **{name: np.float32(value) for name, value in {"zero": 0, "one": 1, "two": 2, "fill": fill}.items()},
    )


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize(("name", "fill"), [("fp16", LOWEST), ("fp16", -1e9), ("bf16", LOWEST)])
def test_attention_is_narrow_and_right_for_masks_that_no_sample_had(mask, name, fill):
    limit = {"fp16": 2e-3, "bf16": 2e-2}[name]
    result = lower(attention(mask, fill), {"x": X, "keep": UNPADDED}, type=name, tolerance=limit)
    assert not {"scores", "masked", "p", "y"} & result.kept.keys()
    assert result.error(x=X, keep=PADDED) < limit


@pytest.mark.parametrize("fill", [LOWEST, -65504, -1e4])
def test_a_fully_masked_row_stays_finite_under_very_negative_scores(fill):
    result = lower(attention(MASKS["added"], fill), {"x": X, "keep": PADDED}, tolerance=1)
    assert result.dtype("masked") == "float16"
    assert np.isfinite(run(result.model, x=X * 100, keep=PADDED)["y"]).all()


@pytest.mark.parametrize("mask", ["masked = Add(scores, keep)", "moved = Identity(keep)  masked = Add(scores, moved)"])
def test_a_mask_fed_as_floats_may_hold_anything(mask):
    model = attention(mask, 0, keep="float")
    result = lower(model, {"x": X, "keep": np.zeros((3, 1, 4), np.float32)})
    assert result.dtype("masked") == "float16"
    assert result.error(x=X, keep=np.where(PADDED, 0, LOWEST)) < 2e-3


def test_minus_infinity_stays_so_that_a_guard_still_sees_its_nan():
    model = attention("masked = Add(scores, keep)", 0, keep="float")
    result = lower(model, {"x": X, "keep": np.zeros((3, 1, 4), np.float32)})
    y = run(result.model, x=X, keep=np.where(PADDED, 0, -np.inf).astype(np.float32))["y"]
    assert np.isnan(y).all(axis=(1, 2)).tolist() == [False, False, True]


def test_masked_scores_that_are_also_an_output_keep_their_value():
    model = attention(MASKS["added"], -1e9)
    model.graph.outputs.append(model.tensor("masked"))
    model.tensor("masked").dtype, model.tensor("masked").shape = np.dtype(np.float32), [3, 4, 4]
    assert lower(model, {"x": X, "keep": UNPADDED}).error(x=X, keep=PADDED) < 2e-3


def test_scores_that_overflow_keep_their_softmax_in_fp32():
    result = lower(attention(MASKS["added"], LOWEST), {"x": X * 1000, "keep": PADDED})
    assert {"scores", "masked", "p"} <= result.kept.keys()


def test_the_attention_operator_takes_a_narrow_mask():
    model = parse(
        f"""g (float[1,3,4,32] x, int64[1,3,4,4] keep) => (float[1,3,4,32] y) {{
            {KEEP}  y = Attention(x, x, x, bias) }}""",
        23,
        one=np.float32(1),
        fill=np.float32(-1e30),
    )
    keep = np.broadcast_to(PADDED, (1, 3, 4, 4))
    result = lower(model, {"x": X[None], "keep": np.ones_like(keep)})
    assert "y" not in result.kept
    expected, actual = (run(graph, x=X[None], keep=keep)["y"][0] for graph in (model, result.model))
    np.testing.assert_allclose(actual[:2], expected[:2], atol=1e-3)
    assert np.isfinite(actual[2]).all()
