import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graphs import ops, parse, parse_proto, run
from tests.surgery.passes import build, edit
from trt_pipeline.errors import InputError
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.proto import from_proto
from trt_pipeline.ops.nms import exact
from trt_pipeline.records.comparison import Criteria, Tolerance
from trt_pipeline.tasks.outputs import compare_outputs

OUTPUTS = "float[B,?,4] b, float[B,?] s, float[B,?] c, int32[B] n"
NODE = "local.CombinedNonMaxSuppression"


def limits(per_class=3, total=8, iou=0.5, score=0.1):
    return {"per": np.int32(per_class), "total": np.int32(total), "iou": np.float32(iou), "low": np.float32(score)}


def graph(count, per_box, classes, *, pad=0, clip=0, opset=17, **options):
    return parse(
        f"""g (float[B,{count},{per_box},4] boxes, float[B,{count},{classes}] scores) => ({OUTPUTS}) {{
        [nms] b, s, c, n = {NODE}<pad_per_class={pad}, clip_boxes={clip}>(boxes, scores, per, total, iou, low) }}""",
        opset,
        **limits(**options),
    )


@pytest.fixture
def short_list(monkeypatch):
    """Makes small cases need the loop that finishes what the shortlist left."""
    monkeypatch.setattr(exact, "shortlist_size", lambda rows: 4)


CASES = ["shared_boxes", "per_class_boxes", "padded_unclipped"]


def assert_equals_tensorflow(test_data, case):
    edited = edit(load_model(test_data / f"combined_nms/{case}.onnx"), "combined_nms")
    feeds, expected = (dict(np.load(test_data / f"combined_nms/{case}.{part}.npz")) for part in ("inputs", "expected"))
    for actual in (edited.run(**feeds), run(edited.original, **feeds)):
        assert list(actual) == list(expected)
        for name, values in expected.items():
            np.testing.assert_array_equal(actual[name], values, strict=True)
    return edited


@pytest.mark.parametrize("case", CASES)
def test_equals_tensorflow_and_builds(test_data, case, tmp_path):
    engine = build(assert_equals_tensorflow(test_data, case).model, tmp_path)
    assert [spec.dtype for spec in engine.outputs] == ["float32", "float32", "float32", "int32"]


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(1000, 90, 90), (209664, 1, 1)])
def test_mask_rcnn_builds_in_little_memory(sizes, tmp_path):
    edited = edit(graph(*sizes, per_class=1000, total=100, clip=1), "combined_nms")
    assert build(edited.model, tmp_path).activation_bytes < 10**9


@pytest.mark.parametrize("case", CASES)
def test_the_loop_equals_tensorflow_too(test_data, case, short_list):
    assert_equals_tensorflow(test_data, case)


@settings(max_examples=25)
@given(st.data())
def test_equals_numpy(data):
    count, classes = data.draw(st.integers(1, 14)), data.draw(st.integers(1, 4))
    per_box, dynamic = data.draw(st.sampled_from([1, classes])), data.draw(st.booleans())
    model = graph(
        "N" if dynamic else count,
        per_box,
        classes,
        pad=data.draw(st.integers(0, 1)),
        clip=data.draw(st.integers(0, 1)),
        opset=data.draw(st.sampled_from([11, 13, 18])),
        per_class=data.draw(st.integers(1, 6)),
        total=data.draw(st.integers(1, 12)),
        iou=data.draw(st.sampled_from([0, 0.25, 0.5, 1])),
        score=data.draw(st.sampled_from([-np.inf, -1, 0, 0.5])),
    )
    # A coarse grid makes ties, flipped corners, empty boxes and values right on a threshold common.
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    boxes = np.float32(rng.integers(-1, 4, (3, count, per_box, 4)) / 2)
    scores = np.float32(rng.integers(-4, 5, (3, count, classes)) / 2)
    with pytest.MonkeyPatch.context() as patch:
        size = data.draw(st.sampled_from([2, 5, 1024]))
        patch.setattr(exact, "shortlist_size", lambda rows: size)
        edit(model, "combined_nms").run(boxes=boxes, scores=scores)


def test_finds_boxes_ranked_below_thousands_of_suppressed_ones(tmp_path):
    count = 6000
    boxes = np.tile(np.float32([0, 0, 1, 1]), (2, count, 1, 1))
    boxes[0, -3:] += np.float32([2, 4, 6])[:, None, None]
    scores = np.tile(np.linspace(0.9, 0.2, count, dtype=np.float32)[:, None], (2, 1, 1))
    edited = edit(graph(count, 1, 1, per_class=1000, total=100), "combined_nms")
    outputs = edited.run(boxes=boxes, scores=scores)
    assert outputs["n"].tolist() == [4, 1]
    assert outputs["b"][0, :5, 0].tolist() == [0, 2, 4, 6, 0]
    assert build(edited.model, tmp_path).size_bytes


def test_a_full_class_does_not_crowd_out_the_others(short_list):
    boxes = np.float32([[0, 0, 1, 1]] + 2 * np.arange(9)[:, None]).reshape(1, 9, 1, 4)
    scores = np.float32([[0.9, 0.2]] * 9)[None]
    outputs = edit(graph(9, 1, 2, per_class=2), "combined_nms").run(boxes=boxes, scores=scores)
    assert outputs["c"][0, : outputs["n"][0]].tolist() == [0, 0, 1, 1]


def test_two_uses_in_one_graph_and_a_fixed_batch():
    model = parse(
        f"""g (float[1,20,1,4] boxes, float[1,20,1] scores) => ({OUTPUTS.replace("B", "1")}) {{
            rois, strength, kind, found = {NODE}(boxes, scores, total, total, iou, low)
            shared = Unsqueeze(rois, two) column = Unsqueeze(strength, two) refined = Mul(column, classes)
            inner, s, c, n = {NODE}(shared, refined, per, total, iou, low) b = Identity(inner) }}""",
        two=np.int64([2]),
        classes=np.float32([1, 0.7]),
        **limits(),
    )
    rng = np.random.default_rng(0)
    feeds = {"boxes": rng.random((3, 20, 1, 4), np.float32), "scores": rng.random((3, 20, 1), np.float32)}
    for order in (["dynamic_batch", "combined_nms"], ["combined_nms", "dynamic_batch"]):
        edited = edit(model, *order)
        assert edited.run(**feeds)["n"].all()
        assert edited.surgery.signature.detections.names == ("n", "b", "s", "c")


def test_the_graph_may_be_cut_after_it():
    model = parse(
        f"""g (float[B,5,1,4] boxes, float[B,5,1] scores) => (float[B,8] y) {{
            b, s, c, n = {NODE}(boxes, scores, per, total, iou, low) t = Neg(s) y = Exp(t) }}""",
        **limits(),
    )
    edit(model, "combined_nms", {"prune": {"inputs": ["t"]}}).run(t=np.zeros((1, 8), np.float32))


def test_reaches_into_a_function():
    proto = parse_proto(
        f"""g (float[B,5,1,4] boxes, float[B,5,2] scores) => ({OUTPUTS}) {{
            b, s, c, n = local.Detect(boxes, scores, per, total, iou, low) }}
        <domain: "local", opset_import: ["": 17, "tf": 1]> Detect (p, q, r, t, u, v) => (w, x, y, z) {{
            w, x, y, z = tf.CombinedNonMaxSuppression(p, q, r, t, u, v) }}""",
        **limits(),
    )
    proto.opset_import.append(onnx.helper.make_opsetid("tf", 1))
    edited = edit(from_proto(proto), "combined_nms")
    assert "TopK" in ops(edited.model)
    edited.run(boxes=np.ones((1, 5, 1, 4), np.float32), scores=np.ones((1, 5, 2), np.float32))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: graph(5, 2, 3), r"needs boxes \[B,N,1,4\] or \[B,N,C,4\]"),
        (lambda: graph(5, 1, "C", pad=1), "number of classes, which is not fixed"),
        (lambda: graph(5, 1, 3, total=0), "needs positive sizes"),
        (lambda: graph(5, 1, 3, iou=[0.1, 0.2]), "one constant for iou_threshold"),
    ],
)
def test_refuses(model, message):
    with pytest.raises(InputError, match=f'node "nms" .*{message}'):
        edit(model(), "combined_nms")


def test_classes_that_count_from_one_are_still_compared_as_a_set():
    model = parse(
        f"""g (float[B,6,1,4] boxes, float[B,6,2] scores) => ({OUTPUTS.replace("int32", "float")}) {{
        b, s, raw, count = {NODE}(boxes, scores, per, total, iou, low) c = Add(one, raw) n = Cast<to=1>(count) }}""",
        one=np.float32(1),
        **limits(),
    )
    rng = np.random.default_rng(0)
    edited = edit(model, "combined_nms")
    expected = edited.run(boxes=rng.random((1, 6, 1, 4), np.float32), scores=rng.random((1, 6, 2), np.float32))
    criteria = Criteria(default=Tolerance(relative=0), detections=edited.record.detections)
    assert expected["c"][0, -1] == 1
    assert [found.passed for found in compare_outputs(expected, expected, criteria)] == [True]
    wrong = expected | {"c": expected["c"] * (np.arange(8) < 7)}
    assert "past the count" in compare_outputs(expected, wrong, criteria)[0].problem
