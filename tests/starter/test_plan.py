import numpy as np
import pytest

from tests.graphs import parse
from tests.signature.test_yolo_heads import CENTRES, CORNERS, EVEN, SPARSE
from tests.surgery import own_nms
from tests.surgery.passes import ints, noise
from tests.surgery.random_graphs import RandomGraph
from tests.surgery.test_combined_nms import graph as combined_graph
from tests.surgery.test_convert_nms import plugin_graph
from tests.surgery.test_nms_advice import FORMS, detector
from trt_pipeline.errors import InputError
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.records.engine import Backend
from trt_pipeline.starter.plan import plan_recipe

RTX, CLASSIC = Backend(name="rtx", version="1.7.1.116"), Backend(name="tensorrt", version="10.16.0.0")


def plan_for(model, backend=RTX, **samples):
    return plan_recipe(model, backend, SampleOptions(**samples))


def corners(plan, name):
    return list(dict(plan.ranges.profiles[0][name]).values())


def passes(model, backend=RTX):
    """The suggested passes, with `#` before those that are commented out."""
    return ["#" * (not step.active) + step.name for step in plan_for(model, backend).suggestions]


def head(channels, *, transpose=False, gain=32, offset=0, silent=(), names=None):
    """A convolution whose outputs, between 0 and 1, are scaled by `gain` in the four box channels."""
    factors = np.float32([gain] * 4 + [1] * (channels - 4))[:, None]
    factors[list(silent)] = 0
    offsets = np.zeros((channels, 1), np.float32)
    offsets[-2:] = offset
    order = [0, 2, 1] if transpose else [0, 1, 2]
    model = parse(
        f"""g (float[1,3,32,32] x) => (float[1,?,?] y) {{ c = Conv<strides=[4,4]>(x, w) r = Reshape(c, s)
            p = Sigmoid(r) m = Mul(p, factors) a = Add(m, offsets) y = Transpose<perm={order}>(a) }}""",
        w=noise(channels, 3, 4, 4) / 10,
        s=ints(1, channels, 64),
        factors=factors,
        offsets=offsets,
    )
    if names:
        model.header.metadata_props.add(key="names", value=str(list("abcdefg"[:names])))
    return model


@pytest.mark.parametrize(
    ("transpose", "names", "layout", "transposed"),
    [(True, 4, "v5", None), (True, 5, "v8", True), (False, 4, "v5", True), (False, None, "v8", None)],
)
def test_recognises_a_yolo_head_and_a_baked_batch(transpose, names, layout, transposed):
    batch, split, nms = plan_for(head(9, transpose=transpose, names=names)).suggestions
    assert (batch.name, nms.name, nms.active) == ("dynamic_batch", "nms", True)
    assert (split.options["layout"], split.options.get("transposed")) == (layout, transposed)


def test_names_the_key_if_nothing_shows_an_objectness():
    _, split, nms = plan_for(head(9, transpose=True)).suggestions
    assert (split.active, nms.active, "other reading is layout: v8" in split.why) == (False, False, True)


def test_reads_keypoints_from_the_metadata():
    model = head(9, names=1)
    model.header.metadata_props.add(key="kpt_shape", value="[2, 2]")
    _, split, nms = plan_for(model).suggestions
    assert (split.options["keypoint_shape"], nms.active) == ([2, 2], True)


def with_samples(folder, model, **arrays):
    np.savez(folder / "samples.npz", **arrays)
    return plan_for(model, npz=folder / "samples.npz")


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ([CORNERS, SPARSE], {"layout": "v8", "transposed": True, "box_format": "corners", "classes": 4}),
        ([CENTRES, SPARSE[..., :1], EVEN], {"layout": "v5", "box_format": "centre", "classes": 4}),
        ([CENTRES, SPARSE, EVEN[..., :1] * 3 - 0.7], {"layout": "v8", "classes": 4, "extras": "angles"}),
    ],
)
def test_reads_a_head_from_the_samples(parts, options, tmp_path):
    rows = np.concatenate(parts, axis=2, dtype=np.float32)
    model = parse(f"g (float[N,90,{rows.shape[2]}] x) => (float[N,90,{rows.shape[2]}] y) {{ y = Identity(x) }}")
    split, nms = with_samples(tmp_path, model, x=rows).suggestions
    assert nms.active
    assert options.items() <= split.options.items()


@pytest.mark.parametrize(
    ("bias", "activation"), [([0, 0, 9], "softmax"), ([-9, -9, -9], "sigmoid"), ([0.2, -0.2, 0], None)]
)
def test_decodes_queries_without_nms(bias, activation):
    model = parse(
        """g (float[N,3,8,16] x) => (float[N,32,3] logits, float[N,32,4] boxes) { q = Reshape(x, s)
        l = MatMul(q, u) logits = Add(l, bias) b = MatMul(q, v) boxes = Sigmoid(b) }""",
        s=ints(0, 32, 12),
        u=noise(12, 3) - noise(12, 3).mean(0),
        v=noise(12, 4) - noise(12, 4).mean(0),
        bias=np.float32(bias),
    )
    (step,) = plan_for(model).suggestions
    assert (step.name, step.active, step.options["image_size"]) == ("top_detections", bool(activation), [8, 16])
    assert step.options["activation"] == activation or "other reading is activation: sigmoid" in step.why


@pytest.mark.parametrize(
    ("declared", "shape", "expected"),
    [
        ("N,3,H,W", (2, 3, 96, 160), [(1, 3, 96, 160), (4, 3, 96, 160), (8, 3, 96, 160)]),
        ("N,L", (2, 12), [(1, 8), (4, 12), (8, 128)]),
        ("N,L", (2, 300), [(1, 8), (4, 300), (8, 300)]),
    ],
)
def test_ranges_follow_the_size_of_the_samples(declared, shape, expected, tmp_path):
    plan = with_samples(
        tmp_path, parse(f"g (float[{declared}] x) => (float[{declared}] y) {{ y = Neg(x) }}"), x=noise(*shape)
    )
    assert corners(plan, "x") == expected


def test_says_why_the_samples_could_not_be_used(tmp_path):
    with pytest.raises(InputError, match=r"has shape \[2,5\]"):
        with_samples(tmp_path, parse("g (float[N,4] x) => (float[N,4] y) { y = Neg(x) }"), x=noise(2, 5))


def test_a_class_that_never_fires_is_still_a_class_but_labels_are_not_scores():
    assert passes(head(9, silent=[6])) == ["dynamic_batch", "yolo_split", "nms"]
    assert passes(head(6, transpose=True, silent=[5])) == ["dynamic_batch"]


def test_leaves_channels_of_an_unknown_kind_to_the_user():
    plan = plan_for(head(9, offset=-5))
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
    assert passes(own_nms.detector(own_nms.FORMS["class offsets"][0])) == ["replace_nms", "dynamic_batch"]
    assert passes(detector(FORMS["class offsets"]), CLASSIC) == ["#dynamic_batch"]


def test_says_why_a_batch_stays_and_what_will_not_build():
    plan = plan_for(parse("g (float[9,9] x, float idle) => (float y) { [culprit] y = ReduceSum<keepdims=0>(x) }"))
    assert [(step.name, step.options) for step in plan.suggestions] == [("prune", {}), ("dynamic_batch", None)]
    assert 'node "culprit"' in plan.suggestions[1].why
    with pytest.raises(InputError, match='cannot build this graph:\nnode "culprit"'):
        plan_for(parse("g (float[9,9] x) => (float y) { [culprit] y = Det(x) }"))


def test_chooses_lengths_that_the_model_takes():
    model = parse(
        "g (float[N,L] x) => (float[N,L] y) { l = Shape<start=1>(x) p = Slice(table, zero, l) y = Add(x, p) }",
        table=noise(40),
        zero=ints(0),
    )
    assert corners(plan_for(model), "x") == [(1, 8), (4, 32), (8, 32)]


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
def test_picks_among_rounded_values(body, dtype, fp32, discrete, tmp_path):
    signature = f"g (float[N,9] x) => ({dtype}[N,?] y)"
    model = parse(f"{signature} {{ s = MatMul(x, w) {body} }}", k=ints(3), w=noise(9, 9), second=noise(3, 2))
    plan = with_samples(tmp_path, model, x=noise(2, 9))
    assert ("top-k" in plan.why_fp32, plan.discrete) == (fp32, ["y"] * discrete)


def test_starts_from_fp32_without_samples(tmp_path):
    assert plan_for(head(9)).why_fp32
    assert not with_samples(tmp_path, head(9), x=noise(2, 3, 32, 32)).why_fp32


def test_a_few_values_are_not_taken_for_a_detectors_head(tmp_path):
    model = parse("g (float[N,1,6] x) => (float[N,1,6] y) { y = Identity(x) }")
    plan = with_samples(tmp_path, model, x=np.float32([[[1, 2, 5, 7, 0.9, 0]]]))
    assert not plan.signature.detections and not plan.suggestions


def test_the_only_input_is_not_fixed_though_it_picks_a_branch(tmp_path):
    branches = [
        f"{name}_branch = {name} () => (float[1] {name}s) {{ {name}s = Identity(w) }}" for name in ("then", "else")
    ]
    model = parse(f"g (bool c) => (float[1] y) {{ y = If<{', '.join(branches)}>(c) }}", w=noise(1))
    assert list(with_samples(tmp_path, model, c=np.array([True])).signature.inputs) == ["c"]


def test_names_the_levels_of_a_head_that_is_not_decoded():
    outputs, nodes, weights = [], [], {}
    for stride in (8, 16):
        for role, width in (("score", 1), ("box", 4)):
            name = f"{role}_{stride}"
            outputs.append(f"float[{2 * (64 // stride) ** 2},{width}] {name}")
            nodes.append(f"c{name} = Conv<strides=[{stride},{stride}]>(x, w{name}) {name} = Reshape(c{name}, s{name})")
            weights |= {f"w{name}": noise(2 * width, 3, 1, 1), f"s{name}": ints(-1, width)}
    model = parse(f"g (float[1,3,64,64] x) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}", **weights)
    (nms,) = (step for step in plan_for(model).suggestions if step.name == "nms")
    assert not nms.active
    assert '"score_8" and "box_8" at stride 8; "score_16" and "box_16" at stride 16' in nms.why
