import numpy as np
import pytest

from tests.graphs import parse
from tests.surgery.passes import ints, noise
from tests.surgery.random_graphs import RandomGraph
from tests.surgery.test_combined_nms import graph as combined_graph
from tests.surgery.test_convert_nms import plugin_graph
from tests.surgery.test_nms_advice import FORMS, detector
from trt_pipeline.records.engine import Backend
from trt_pipeline.starter.plan import plan_recipe

RTX, CLASSIC = Backend(name="rtx", version="1.7.1.116"), Backend(name="tensorrt", version="10.16.0.0")


def passes(model, backend=RTX):
    """The suggested passes, with `#` before those that are commented out."""
    return ["#" * (not step.active) + step.name for step in plan_recipe(model, backend).suggestions]


def head(channels, *, transpose=False, gain=32, offset=0, silent=()):
    """A convolution whose outputs, between 0 and 1, are scaled by `gain` in the four box channels."""
    factors = np.float32([gain] * 4 + [1] * (channels - 4))[:, None]
    factors[list(silent)] = 0
    offsets = np.zeros((channels, 1), np.float32)
    offsets[-2:] = offset
    order = [0, 2, 1] if transpose else [0, 1, 2]
    return parse(
        f"""g (float[1,3,32,32] x) => (float[1,?,?] y) {{ c = Conv<strides=[4,4]>(x, w) r = Reshape(c, s)
            p = Sigmoid(r) m = Mul(p, factors) a = Add(m, offsets) y = Transpose<perm={order}>(a) }}""",
        w=noise(channels, 3, 4, 4) / 10,
        s=ints(1, channels, 64),
        factors=factors,
        offsets=offsets,
    )


@pytest.mark.parametrize(("transpose", "layout"), [(True, "v5"), (False, "v8")])
def test_recognises_a_yolo_head_and_a_baked_batch(transpose, layout):
    batch, split, nms = plan_recipe(head(9, transpose=transpose), RTX).suggestions
    assert (batch.name, split.options["layout"], nms.name) == ("dynamic_batch", layout, "nms")


def test_a_class_that_never_fires_is_still_a_class_but_labels_are_not_scores():
    assert passes(head(9, silent=[6])) == ["dynamic_batch", "yolo_split", "nms"]
    assert passes(head(6, transpose=True, silent=[5])) == ["dynamic_batch"]


def test_leaves_a_head_with_masks_to_the_user():
    plan = plan_recipe(head(9, offset=-5), RTX)
    assert [step.active for step in plan.suggestions] == [True, False, False]
    assert plan.suggestions[1].options["classes"] == 3


@pytest.mark.parametrize("gain", [1, -1])
def test_is_not_fooled_by_the_shape_of_a_head(gain):
    assert passes(head(9, gain=gain)) == ["dynamic_batch"]


def test_recognises_norms_and_attention():
    graph = RandomGraph(0)
    graph.last = graph.attend(graph.norm("x", graph.input_shape), graph.input_shape)
    assert passes(graph.model()) == ["dynamic_batch", "fuse_layer_norm", "fuse_attention"]


def test_recognises_each_nms_that_the_backend_cannot_build():
    assert passes(combined_graph(10, 3, 3)) == passes(combined_graph(10, 3, 3), CLASSIC) == ["combined_nms"]
    assert passes(plugin_graph(count=10)) == ["convert_nms"]
    assert passes(plugin_graph(count=10), CLASSIC) == []
    assert passes(detector(FORMS["class offsets"])) == ["nms", "dynamic_batch"]
    assert passes(detector(FORMS["class offsets"]), CLASSIC) == ["#dynamic_batch"]


def test_says_why_a_batch_stays_and_what_will_not_build():
    plan = plan_recipe(parse("g (float[2,2] x, float idle) => (float y) { [culprit] y = Det(x) }"), RTX)
    assert [step.name for step in plan.suggestions] == ["prune", "dynamic_batch"]
    assert 'node "culprit"' in plan.suggestions[1].why
    assert [refusal.node for refusal in plan.unsupported] == ["culprit"]


def test_chooses_lengths_that_the_model_takes():
    model = parse(
        "g (float[N,L] x) => (float[N,L] y) { l = Shape<start=1>(x) p = Slice(table, zero, l) y = Add(x, p) }",
        table=noise(40),
        zero=ints(0),
    )
    ranges = plan_recipe(model, RTX).ranges
    assert (ranges.batches, ranges.sizes, ranges.problem) == ((1, 4, 8), (8, 32, 32), "")


@pytest.mark.parametrize(
    ("body", "dtype", "fp32", "discrete"),
    [
        ("t, i = TopK(s, k) p = GatherElements<axis=1>(s, i) y = MatMul(p, second)", "float", True, False),
        ("t, i = TopK(s, k) y = GatherElements<axis=1>(x, i)", "float", True, False),
        ("t, i = TopK(s, k) y = MatMul(t, second)", "float", False, False),
        ("t, i = TopK(x, k) y = GatherElements<axis=1>(s, i)", "float", False, False),
        ("t, y = TopK(s, k)", "int64", False, True),
        ("y = ArgMax<axis=1>(s)", "int64", False, True),
        ("y = Greater(s, x)", "bool", False, True),
        ("above = Greater(s, x) y = Where(above, s, x)", "float", False, False),
    ],
)
def test_picks_among_rounded_values(body, dtype, fp32, discrete):
    signature = f"g (float[N,9] x) => ({dtype}[N,?] y)"
    model = parse(f"{signature} {{ s = MatMul(x, w) {body} }}", k=ints(3), w=noise(9, 9), second=noise(3, 2))
    plan = plan_recipe(model, RTX, has_samples=True)
    assert ("top-k" in plan.why_fp32, plan.discrete) == (fp32, ["y"] * discrete)


def test_starts_from_fp32_where_near_ties_would_decide_the_check():
    assert "seeded noise" in plan_recipe(head(9), RTX).why_fp32
    assert not plan_recipe(head(9), RTX, has_samples=True).why_fp32
