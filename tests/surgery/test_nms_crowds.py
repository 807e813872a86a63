"""With no `max_candidates`, no detection is lost, however many candidates come before it."""

import numpy as np
import onnxruntime as ort
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.graphs import parse, run
from tests.surgery.passes import build, edit
from tests.surgery.test_nms import PADDED, assert_greedy, awkward_batch, chain, greedy, pair_model, with_nms
from tests.surgery.yolo_models import images, v5, v8
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.model import all_nodes
from trt_pipeline.ops.nms import select, sweep
from trt_pipeline.oracle.session import Session
from trt_pipeline.records.engine import MAX_TOP_K
from trt_pipeline.surgery.driver import compose_reference

RULES = [
    {},
    {"multi_label": True},
    {"class_agnostic": True},
    {"max_per_class": 2, "multi_label": True},
    {"max_per_class": 2, "class_agnostic": True},
    {"max_per_class": 3, "class_agnostic": True, "multi_label": True},
    {"iou_threshold": 1.0, "multi_label": True, "max_detections": 40},
]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(sweep, "_ROWS", 16)
    monkeypatch.setattr(select, "_SHORTLIST", 8)


def crowd(objects, copies):
    """All the boxes of one object outscore those of the next."""
    left = 10 * np.repeat(np.arange(objects, dtype=np.float32), copies)
    boxes = np.stack([left, 0 * left, left + 4, 0 * left + 4], axis=-1)[None]
    return boxes, np.linspace(0.99, 0.3, len(left), dtype=np.float32).reshape(1, -1, 1)


def rotated_model():
    return parse("""g (float[B,N,4] b, float[B,N,C] s, float[B,N] a) => (float[B,N,4] boxes, float[B,N,C] scores,
        float[B,N] box_angles) { boxes = Identity(b) scores = Identity(s) box_angles = Identity(a) }""")


@pytest.mark.parametrize("method", ["portable", "onnx", "plugin"])
def test_the_last_object_of_a_crowd_is_found(method):
    boxes, scores = crowd(80, 60)
    outputs = edit(pair_model(), {"nms": {"method": method}}).run(b=boxes, s=scores)
    assert outputs["detection_boxes"][0, : outputs["num_detections"].item(), 0].tolist() == list(range(0, 800, 10))


@pytest.mark.parametrize("method", ["portable", "onnx"])
@pytest.mark.parametrize("rule", RULES, ids=str)
def test_many_rounds_are_greedy_nms(method, rule, small_blocks):
    options = {"iou_threshold": 0.5, "max_detections": 20} | rule
    session = Session(with_nms(pair_model(), method=method, **options), threads=1)

    @settings(max_examples=10)
    @given(seed=st.integers(0, 2**32), count=st.integers(1, 70), classes=st.integers(1, 4))
    def compare(seed, count, classes):
        boxes, scores = awkward_batch(seed, 3, count, classes)
        assert_greedy(session.run({"b": boxes, "s": scores}), boxes, scores, **options)

    compare()


@pytest.mark.parametrize(("make", "options"), [(pair_model, {"method": "onnx"}), (rotated_model, {})])
@pytest.mark.parametrize(("objects", "enters"), [(30, False), (40, True)])
def test_a_dearer_sweep_is_entered_only_for_a_crowd(make, options, objects, enters):
    model = with_nms(make(), **options)
    (crowded,) = (node.inputs[1].name for node in model.graph.nodes if node.op == "Loop")
    boxes, scores = crowd(objects, 30)
    assert Session(model, [crowded]).run({"b": boxes, "s": scores, "a": 0 * scores[..., 0]})[crowded] == enters


def test_a_chain_that_no_round_settles():
    boxes, scores = chain(61)
    assert_greedy(run(with_nms(pair_model(), iou_threshold=0.5), b=boxes, s=scores), boxes, scores, iou_threshold=0.5)


@pytest.mark.parametrize("rule", [{}, {"class_agnostic": True, "multi_label": True}, {"max_per_class": 4}], ids=str)
def test_a_rotated_box_is_suppressed_by_one_that_fell_in_an_earlier_round(rule, small_blocks):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 30, (2, 90, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(4, 12, corners.shape)], 2, dtype=np.float32)
    feeds = {"b": boxes, "s": rng.random((2, 90, 2), np.float32), "a": rng.random((2, 90), np.float32)}
    outputs = edit(rotated_model(), {"nms": {"max_detections": 60} | rule}).run(**feeds)
    assert (outputs["num_detections"] > 4).all()


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("make", [v5, v8])
def test_each_block_is_decoded_from_the_logits(make, multi_label, small_blocks):
    options = {"multi_label": multi_label, "score_threshold": 0.1, "max_detections": 60}
    edited = edit(make("H,W"), "yolo_split", {"nms": options})
    assert edited.record.details["logits"]
    assert edited.run(images=images(2, 48, 64))["num_detections"].min() > 8


def test_an_ordinary_photo_takes_one_round():
    model = with_nms(pair_model())
    (loop,) = (node for node in model.graph.nodes if node.op == "Loop")
    loop.inputs[0].values = np.array(1)
    counts = [run(model, **dict(zip("bs", crowd(count, 30), strict=True)))["num_detections"] for count in (30, 40)]
    assert [count.item() for count in counts] == [30, 31]


@pytest.mark.parametrize(
    ("make", "options"),
    [(pair_model, {"unroll": 2}), (pair_model, {"method": "efficient"}), (rotated_model, {"multi_label": True})],
)
def test_what_cannot_sweep_takes_all_it_can_and_its_reference_has_no_cap(make, options):
    edited = edit(make(), {"nms": options})
    counts = {node.inputs[1].values.item() for node in all_nodes(edited.model.graph) if node.op == "TopK"}
    assert max(counts) == edited.record.details["max_candidates"] == MAX_TOP_K
    boxes, scores = (each[:, : MAX_TOP_K + 1] for each in crowd(2, MAX_TOP_K))
    head = {"boxes": boxes, "scores": scores, "box_angles": 0 * scores[..., 0]}
    assert compose_reference(edited.steps, edited.records, lambda *_: dict(head))({}, PADDED)["num_detections"] == 2


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (pair_model, {"multi_label": True}),
        (pair_model, {"multi_label": True, "class_agnostic": True, "max_per_class": 2}),
        (rotated_model, {}),
    ],
)
def test_every_kind_of_state_builds(make, options, tmp_path):
    shapes = {"b": (2, 2000, 4), "s": (2, 2000, 3), "a": (2, 2000)}
    assert build(with_nms(make(), **options), tmp_path, shapes).size_bytes


@pytest.mark.slow
def test_yolov5n_on_a_crowd(test_data):
    path = test_data / "yolov5n/yolov5n.onnx"
    photo = Image.open(test_data / "coco128/images/train2017/000000000144.jpg").resize((80, 80))
    pixels = np.tile(np.asarray(photo), (8, 8, 1)).transpose(2, 0, 1)[None] / np.float32(255)
    (head,) = ort.InferenceSession(path).run(None, {"images": pixels})[0]
    boxes = np.concatenate([head[:, :2] - head[:, 2:4] / 2, head[:, :2] + head[:, 2:4] / 2], axis=1)
    scores = head[:, 5:] * head[:, 4:5]
    expected = greedy(boxes, scores, max_detections=300)
    assert len(greedy(boxes, scores, max_detections=300, max_candidates=1024)) < len(expected)

    outputs = run(edit(load_model(path), "yolo_split", {"nms": {"max_detections": 300}}).model, images=pixels)
    found = outputs["detection_boxes"][0, : outputs["num_detections"].item()]
    distances = np.abs(found[:, None] - np.array([box for box, _, _ in expected])).max(axis=2)
    assert len(found) == len(expected) and distances.min(axis=0).max() < 0.01
