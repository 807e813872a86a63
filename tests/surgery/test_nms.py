"""Every method against a greedy NMS written out here, on inputs made to be awkward."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graphs import assert_valid, ops, parse, run
from tests.surgery.passes import edit
from trt_pipeline.errors import InputError
from trt_pipeline.ops.nms.suppression import FIRST_ROUNDS
from trt_pipeline.oracle.session import Session
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import check_backend_limits, compose_reference, run_passes
from trt_pipeline.surgery.registry import Step

METHODS = ["portable", "onnx", "efficient", "plugin"]
PADDED = ["num_detections", "detection_boxes", "detection_scores", "detection_classes"]
RTX, CLASSIC = Backend(name="rtx", version="1.7.1.116"), Backend(name="tensorrt", version="10.16.0.72")


def pair_model(boxes="B,N,4", scores="B,N,C", opset=17):
    return parse(
        f"g (float[{boxes}] b, float[{scores}] s) => (float[{boxes}] boxes, float[{scores}] scores)"
        "{ boxes = Identity(b) scores = Identity(s) }",
        opset,
    )


def with_nms(model, **options):
    run_passes(model, [Step.of("nms", **options)], Context())
    return model


@functools.cache
def nms_session(shapes=("B,N,4", "B,N,C"), opset=17, **options):
    return Session(with_nms(pair_model(*shapes, opset), **options), threads=1)


def iou(a, b):
    (ax1, ax2), (ay1, ay2), (bx1, bx2), (by1, by2) = (sorted(box[axis::2]) for box in (a, b) for axis in (0, 1))
    shared = max(min(ax2, bx2) - max(ax1, bx1), 0) * max(min(ay2, by2) - max(ay1, by1), 0)
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared) if shared > 0 else 0


def greedy(boxes, scores, *, score_threshold=0.25, iou_threshold=0.45, max_detections=100, **options):
    """One image's detections as (box, score, class), from Python loops."""
    pairs = [
        (-score, index, label)
        for index, row in enumerate(scores)
        for label, score in enumerate(row)
        if score > np.float32(score_threshold) and (options.get("multi_label") or label == row.argmax())
    ]
    survivors = []
    for score, index, label in sorted(pairs)[: options.get("max_candidates")]:
        rivals = [box for box, _, other in survivors if options.get("class_agnostic") or other == label]
        if not any(iou(boxes[index], box) > np.float32(iou_threshold) for box in rivals):
            survivors.append((boxes[index], -score, label))
    cap = options.get("max_per_class") or len(survivors)
    capped = [row for n, row in enumerate(survivors) if sum(other[2] == row[2] for other in survivors[:n]) < cap]
    return capped[:max_detections]


def assert_greedy(outputs, boxes, scores, **options):
    rows = options.get("max_detections", 100)
    assert [outputs[name].dtype for name in PADDED] == [np.int32, np.float32, np.float32, np.int32]
    assert [outputs[name].shape[1:] for name in PADDED] == [(1,), (rows, 4), (rows,), (rows,)]
    for slot in range(len(boxes)):
        expected = greedy(boxes[slot], scores[slot], **options)
        assert outputs["num_detections"][slot, 0] == len(expected)
        for column, name in enumerate(PADDED[1:]):
            assert outputs[name][slot, : len(expected)].tolist() == [np.asarray(r[column]).tolist() for r in expected]
            assert not outputs[name][slot, len(expected) :].any()


def awkward_batch(seed, batch, count, classes):
    """A coarse grid makes ties, exact thresholds, boxes without area and swapped corners common."""
    rng = np.random.default_rng(seed)
    boxes = rng.integers(0, 5, (batch, count, 4)).astype(np.float32)
    scores = (rng.integers(-1, 9, (batch, count, classes)) / 8).astype(np.float32)
    scores[rng.random(batch) < 0.25] = 0
    return boxes, scores


def chain(length):
    """Each box overlaps only its neighbours, so every second one survives."""
    left = np.arange(length, dtype=np.float32)
    boxes = np.stack([left, 0 * left, left + 4, 0 * left + 1], axis=-1)[None]
    return boxes, np.linspace(0.99, 0.5, length, dtype=np.float32).reshape(1, -1, 1)


OPTION_SETS = [
    {},
    {"multi_label": True},
    {"class_agnostic": True},
    {"class_agnostic": True, "multi_label": True, "max_per_class": 2},
    {"max_per_class": 1, "max_detections": 3},
    {"max_candidates": 5, "multi_label": True},
    {"max_candidates": 5, "max_detections": 8},
    {"score_threshold": -0.125, "iou_threshold": 0.0},
    {"score_threshold": 0.0, "iou_threshold": 1.0},
]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("extra", OPTION_SETS, ids=str)
@settings(max_examples=15)
@given(seed=st.integers(0, 2**32), batch=st.integers(1, 3), count=st.integers(1, 30), classes=st.integers(1, 4))
def test_every_method_is_greedy_nms(method, extra, seed, batch, count, classes):
    options = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_detections": 12, "max_candidates": 48} | extra
    boxes, scores = awkward_batch(seed, batch, count, classes)
    outputs = nms_session(method=method, **options).run({"b": boxes, "s": scores})
    assert_greedy(outputs, boxes, scores, **options)


@pytest.mark.parametrize("extra", OPTION_SETS, ids=str)
@settings(max_examples=15)
@given(seed=st.integers(0, 2**32), count=st.integers(1, 30), classes=st.integers(1, 4))
def test_the_reference_that_check_uses_is_greedy_nms(extra, seed, count, classes):
    options = {"iou_threshold": 0.5} | extra
    boxes, scores = awkward_batch(seed, 2, count, classes)
    steps = [Step.of("nms", **options)]
    records = run_passes(pair_model(), steps, Context()).records
    reference = compose_reference(steps, records, lambda feeds, names: {"boxes": boxes, "scores": scores})
    assert_greedy(reference({}, PADDED), boxes, scores, **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("opset", [11, 12, 13, 18, 21])
def test_static_shapes_with_fewer_boxes_than_rows_at_any_opset(method, opset):
    options = {"multi_label": True, "max_per_class": 3}
    model = with_nms(pair_model("2,7,4", "2,7,3", opset), method=method, **options)
    assert_valid(model)
    boxes, scores = awkward_batch(opset, 2, 7, 3)
    assert_greedy(run(model, b=boxes, s=scores), boxes, scores, **options)


@pytest.mark.parametrize("method", METHODS)
def test_a_chain_as_long_as_the_candidate_list(method):
    options = {"iou_threshold": 0.5, "max_detections": 200, "max_candidates": 301}
    boxes, scores = chain(301)
    outputs = nms_session(method=method, **options).run({"b": boxes, "s": scores})
    assert outputs["num_detections"].item() == 151
    assert outputs["detection_boxes"][0, :151, 0].tolist() == list(range(0, 301, 2))


@pytest.mark.parametrize("method", METHODS)
def test_values_exactly_on_a_threshold(method):
    boxes = np.array([[[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]], np.float32)  # the first two have IoU 0.5
    scores = np.array([[[0.9], [0.8], [0.25]]], np.float32)
    session = nms_session(method=method, iou_threshold=0.5, max_detections=4, max_candidates=8)
    assert session.run({"b": boxes, "s": scores})["detection_scores"][0].tolist() == [*scores[0, :2, 0], 0, 0]


def test_unrolling_has_no_loop_and_is_exact_up_to_its_depth():
    options = {"iou_threshold": 0.5, "max_candidates": 32}
    model = with_nms(pair_model(), unroll=6, **options)
    assert "Loop" not in ops(model)
    boxes, scores = chain(7)
    assert_greedy(run(model, b=boxes, s=scores), boxes, scores, **options)
    boxes, scores = chain(30)
    assert run(model, b=boxes, s=scores)["num_detections"].item() != 15


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), batch=st.integers(1, 4))
def test_flat_outputs(seed, batch):
    boxes, scores = awkward_batch(seed, batch, 9, 2)
    outputs = nms_session(outputs="flat", max_detections=4, max_candidates=16).run({"b": boxes, "s": scores})
    expected = [
        (slot, box.tolist(), score, label)
        for slot in range(batch)
        for box, score, label in greedy(boxes[slot], scores[slot], max_detections=4)
    ]
    assert list(outputs) == ["batch_indices", "boxes", "scores", "classes"]
    assert outputs["boxes"].shape == (len(expected), 4)
    assert list(zip(*(values.tolist() for values in outputs.values()), strict=True)) == expected


@pytest.mark.parametrize("method", METHODS)
def test_scores_with_classes_first_and_boxes_by_centre(method):
    boxes, scores = awkward_batch(3, 2, 9, 3)
    centred = np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], axis=-1)
    session = nms_session(("B,9,4", "B,3,9"), method=method, box_format="centre")
    assert_greedy(session.run({"b": centred, "s": scores.transpose(0, 2, 1).copy()}), boxes, scores)


def test_nan_scores_are_not_detections():
    boxes, scores = chain(3)
    scores[0, 0] = np.nan
    outputs = nms_session(iou_threshold=0.5, max_candidates=8).run({"b": boxes, "s": scores})
    assert outputs["detection_boxes"][0, : outputs["num_detections"].item(), 0].tolist() == [1]


def test_named_tensors_replace_what_follows_them_and_keep_the_rest():
    model = parse("""g (float[B,5,4] b, float[B,5,2] s, float[3] x) => (float[B,5] old, float[3] other) {
        squashed = Sigmoid(s)
        old = ReduceMax<axes=[2], keepdims=0>(squashed)
        other = Neg(x) }""")
    (record,) = run_passes(model, [Step.of("nms", boxes="b", scores="squashed")], Context()).records
    assert [tensor.name for tensor in model.graph.outputs] == [*PADDED, "other"]
    assert '"old"' in record.notes[0]


@pytest.mark.parametrize(
    ("options", "backend", "method"),
    [({}, RTX, "portable"), ({}, None, "portable"), ({}, CLASSIC, "onnx"), ({"unroll": 4}, CLASSIC, "portable")],
)
def test_auto_records_its_choice(options, backend, method):
    (record,) = run_passes(pair_model(), [Step.of("nms", **options)], Context(backend)).records
    assert record.details["method"] == method


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "onnx"}, "needs classic TensorRT"),
        ({"method": "efficient"}, "needs classic TensorRT"),
        ({"outputs": "flat"}, "flat outputs needs classic"),
        ({"max_candidates": 4000}, "at most 3840"),
    ],
)
def test_backend_limits(options, message):
    with pytest.raises(InputError, match=message):
        check_backend_limits([Step.of("nms", **options)], RTX)


@pytest.mark.parametrize(
    ("shapes", "message"), [(("B,9,4", "B,8,3"), "different numbers of boxes"), (("B,9,5", "B,9,3"), "needs boxes")]
)
def test_a_pair_that_is_not_one(shapes, message):
    with pytest.raises(InputError, match=message):
        with_nms(pair_model(*shapes))


@pytest.mark.parametrize("method", METHODS)
def test_logits_are_scores_only_once_the_recipe_says_how(method):
    boxes, scores = awkward_batch(5, 2, 9, 3)
    logits = 8 * scores - 4
    with pytest.raises(InputError, match=r"run from -5 to 4, not from 0 to 1\. Set activation"):
        edit(pair_model(), {"nms": {"method": method}}).run(b=boxes, s=logits)
    outputs = edit(pair_model(), {"nms": {"method": method, "activation": "sigmoid"}}).run(b=boxes, s=logits)
    assert outputs["detection_scores"].max() == pytest.approx(1 / (1 + np.exp(-4)))
    for options in ({"activation": "none"}, {"score_threshold": 1.5}):
        outputs = edit(pair_model(), {"nms": {"method": method} | options}).run(b=boxes, s=logits)
        assert_greedy(outputs, boxes, logits, **options)


@pytest.mark.parametrize(("length", "enters"), [(FIRST_ROUNDS, False), (FIRST_ROUNDS + 1, True)])
def test_the_loop_is_entered_only_for_long_chains(length, enters):
    model = with_nms(pair_model(), iou_threshold=0.5, max_candidates=32)
    (unsettled,) = (node.inputs[1].name for node in model.graph.nodes if node.op == "Loop")
    boxes, scores = chain(length)
    assert Session(model, [unsettled]).run({"b": boxes, "s": scores})[unsettled] == enters


@pytest.mark.parametrize("threshold", [-0.5, 0.0, 0.001])
def test_efficient_nms_is_never_given_a_threshold_that_it_mishandles(threshold):
    """NVIDIA's plugin refuses a negative threshold, and under 0.007 it fills its rows with rejected scores."""
    options = {"score_threshold": threshold, "max_candidates": 16}
    model = with_nms(pair_model(), method="efficient", **options)
    (node,) = (node for node in model.graph.nodes if node.op == "EfficientNMS_TRT")
    assert node.attrs["score_threshold"] >= 0.007
    boxes, scores = awkward_batch(1, 2, 9, 2)
    assert_greedy(run(model, b=boxes, s=scores / 200), boxes, scores / 200, **options)
