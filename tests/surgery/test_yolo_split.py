import numpy as np
import pytest

from tests.gpu.bundles import make_bundle
from tests.graphs import assert_valid, parse, run
from tests.surgery.passes import edit
from tests.surgery.test_nms import METHODS, assert_greedy
from tests.surgery.yolo_models import v8
from trt_pipeline.errors import InputError
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import compose_reference, run_passes
from trt_pipeline.surgery.registry import Step


def head_model(shape, opset=17, dtype="float"):
    return parse(f"g ({dtype}[{shape}] x) => ({dtype}[{shape}] head) {{ head = Identity(x) }}", opset)


def split(model, *later, **options):
    return run_passes(model, [Step.of("yolo_split", **options), *later], Context()).records


def test_v5_multiplies_by_objectness():
    model = head_model("B,N,7")
    (record,) = split(model)
    outputs = run(model, x=np.array([[[10, 20, 4, 6, 0.5, 0.25, 1.0]]], np.float32))
    assert record.details["head"]["objectness"]
    assert outputs["boxes"].tolist() == [[[8, 17, 12, 23]]]
    assert outputs["scores"].tolist() == [[[0.125, 0.5]]]


def test_v8_is_transposed_and_may_have_other_channels():
    model = head_model("B,7,N")
    (record,) = split(model, classes=2)
    outputs = run(model, x=np.array([[10, 20, 4, 6, 0.5, 0.25, -9]], np.float32)[..., None])
    assert not record.details["head"]["objectness"]
    assert outputs["boxes"].tolist() == [[[8, 17, 12, 23]]]
    assert outputs["scores"].tolist() == [[[0.5, 0.25]]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize(("layout", "shape"), [("v5", "B,N,8"), ("v5", "B,N,C"), ("v8", "B,8,60"), ("v8", "B,C,N")])
def test_nms_after_the_split_is_greedy_nms_of_the_full_product(method, multi_label, layout, shape):
    rows = np.random.default_rng(0).random((2, 60, 8), np.float32) * np.array([9] * 4 + [1] * 4, np.float32)
    rows[1, :, 4] = 0  # in v5, an image with no object
    head = rows if layout == "v5" else rows.transpose(0, 2, 1).copy()
    plain, fused = head_model(shape, 11), head_model(shape, 11)
    options = {"max_candidates": 20, "multi_label": multi_label}
    split(plain, layout=layout)
    split(fused, Step.of("nms", method=method, **options), layout=layout)
    assert_valid(fused)
    pair = run(plain, x=head)
    assert_greedy(run(fused, x=head), pair["boxes"], pair["scores"], **options)


@pytest.mark.parametrize(
    ("shape", "method", "expected"),
    [("1,25200,85", "onnx", []), ("1,25200,85", "portable", ["Slice"]), ("1,84,8400", "onnx", ["Slice"])],
)
def test_per_class_work_is_done_on_candidates_only(shape, method, expected):
    model = head_model(shape)
    split(model, Step.of("nms", method=method))
    infer_shapes(model)
    wide = [
        node.op
        for node in model.graph.nodes
        if {80, 25200} <= (s := set(node.outputs[0].shape or ())) or {80, 8400} <= s
    ]
    assert wide == expected


def test_a_batch_with_no_object_at_all():
    model = head_model("B,N,7")
    split(model, Step.of("nms", method="onnx"))
    assert run(model, x=np.zeros((2, 5, 7), np.float32))["num_detections"].tolist() == [[0], [0]]


def test_a_half_precision_head_is_decoded_in_fp32():
    model = head_model("B,N,6", dtype="float16")
    split(model)
    boxes = run(model, x=np.array([[[2048, 2048, 1, 1, 1, 1]]], np.float16))["boxes"]
    assert boxes.tolist() == [[[2047.5, 2047.5, 2048.5, 2048.5]]]


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ("B,1000", {}, r"a YOLO head is one output.*head float32 \[-1,1000\]"),
        ("B,100,5", {}, "is not a YOLO v5 head"),
        ("B,N,C", {}, "cannot tell whether"),
        ("B,100,7", {"classes": 3}, "is not a YOLO v5 head"),
        ("B,100,7", {"tensor": "haed"}, 'Did you mean "head"'),
    ],
)
def test_what_is_not_a_head_is_refused(shape, options, message):
    with pytest.raises(InputError, match=message):
        split(head_model(shape), **options)


def test_the_reference_refuses_scores_that_are_not_probabilities():
    steps = [Step.of("yolo_split")]
    records = run_passes(head_model("B,N,384"), steps, Context()).records
    embeddings = np.random.default_rng(0).normal(size=(1, 9, 384)).astype(np.float32)
    with pytest.raises(InputError, match="not from 0 to 1"):
        compose_reference(steps, records, lambda feeds, names: {"head": embeddings})({}, ["boxes", "scores"])


def scene(count=300, classes=3, objectness=False):
    """`[1,N,channels]` as a trained detector gives it: boxes all over the image, nearly all of them background."""
    rng = np.random.default_rng(0)
    boxes = np.concatenate([rng.uniform(0, 640, (count, 2)), rng.uniform(10, 90, (count, 2))], 1)
    low = rng.uniform(0, 1e-3, (count, classes))
    scores = np.concatenate([low[:, :1], rng.dirichlet([1] * classes, count)], 1) if objectness else low
    return np.concatenate([boxes, scores], 1)[None].astype(np.float32)


def read(head, metadata=None, **options):
    model = head_model(",".join(map(str, head.shape)))
    for key, value in (metadata or {}).items():
        model.header.metadata_props.add(key=key, value=str(value))
    return edit(model, {"yolo_split": options}).run(x=head)


@pytest.mark.parametrize(
    ("options", "metadata"),
    [
        ({"layout": "v8", "transposed": True}, {}),
        ({"layout": "v8"}, {}),
        ({}, {"names": list("abc")}),
    ],
)
def test_a_transposed_v8_head(options, metadata):
    np.testing.assert_array_equal(read(scene(), metadata, **options)["scores"], scene()[..., 4:])


def test_a_transposed_v5_head():
    rows = scene(objectness=True)
    found = read(rows.transpose(0, 2, 1).copy(), layout="v5", transposed=True)
    np.testing.assert_array_equal(found["scores"], rows[..., 5:] * rows[..., 4:5])


def as_corners(rows):
    return np.concatenate([rows[..., :2], rows[..., :2] + rows[..., 2:4], rows[..., 4:]], -1)


@pytest.mark.parametrize("method", METHODS)
def test_corner_boxes(method):
    rows = as_corners(scene(objectness=True))
    steps = {"yolo_split": {"box_format": "corners"}}, {"nms": {"method": method, "score_threshold": 5e-4}}
    outputs = edit(head_model("1,300,8"), *steps).run(x=rows)
    assert_greedy(outputs, rows[..., :4], rows[..., 5:] * rows[..., 4:5], score_threshold=5e-4)


def with_angles(rows):
    return np.concatenate([rows, np.linspace(0, 0.9, rows.shape[1], dtype=np.float32)[None, :, None]], -1)


@pytest.mark.parametrize(
    ("rows", "options", "metadata", "message"),
    [
        (scene(), {}, {}, "Set layout: v8, transposed: true"),
        (scene(objectness=True).transpose(0, 2, 1), {}, {}, "an objectness and scores for 3 classes. Set layout: v5"),
        (scene(), {"layout": "v5"}, {"names": list("abc")}, "it is a v8 head"),
        (as_corners(scene(objectness=True)), {"layout": "v5"}, {}, "Set box_format: corners"),
        (with_angles(scene()), {"layout": "v8", "classes": 3}, {}, "may be an angle"),
        (scene(), {"layout": "v8", "extras": "masks"}, {}, "masks need one tensor of prototypes"),
        (scene(), {"layout": "v8", "extras": "keypoints"}, {}, "Set keypoint_shape"),
        (scene(), {"layout": "v8", "keypoint_shape": [17, 3]}, {}, "and then 51 channels of keypoints"),
        (scene(), {"layout": "v8", "extras": "angles", "classes": 1}, {}, "has 2 classes before its angles"),
        (scene(classes=2), {}, {"end2end": True}, "Use top_detections"),
    ],
)
def test_a_head_is_not_misread_in_silence(rows, options, metadata, message):
    with pytest.raises(InputError, match=message):
        read(rows, metadata, **options)


def test_boxes_larger_than_a_small_image_are_not_taken_for_corners():
    rows = scene(objectness=True)
    rows[..., 2:4] += 640
    assert read(rows)["boxes"].min() < 0


def test_an_angle_is_kept_unless_the_recipe_says_otherwise():
    rows, metadata = with_angles(scene()), {"task": "obb"}
    np.testing.assert_array_equal(read(rows, metadata, layout="v8", classes=3)["box_angles"], rows[..., -1])
    assert list(read(rows, metadata, layout="v8", classes=3, extras="none")) == ["boxes", "scores"]


def test_classes_alone_drops_masks_and_says_so():
    edited = edit(v8(extras=5, masks=5, task="segment"), {"yolo_split": {"classes": 3}})
    assert [tensor.name for tensor in edited.model.graph.outputs] == ["boxes", "scores", "protos"]
    assert edited.record.notes == ["dropped the 5 channels after the scores. Set extras to keep them"]


def test_a_head_whose_declared_rank_is_wrong_is_named(tmp_path):
    text = "g (float[1,3,8,8] x) => (float[1,24,8] y) { f = Flatten(x) s = Shape(f) r = Reshape(f, s) y = Sigmoid(r) }"
    with pytest.raises(InputError, match=r"gives it the shape \[1,192\]"):
        make_bundle(tmp_path, text, {}, until="check", surgery=[{"yolo_split": {"layout": "v5"}}])
