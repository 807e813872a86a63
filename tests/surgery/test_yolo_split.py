import numpy as np
import pytest

from tests.graphs import assert_valid, parse, run
from tests.surgery.test_nms import METHODS, assert_greedy
from trt_pipeline.errors import InputError
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import compose_reference, run_passes
from trt_pipeline.surgery.registry import Step


def head_model(shape, opset=17, dtype="float"):
    return parse(f"g ({dtype}[{shape}] x) => ({dtype}[{shape}] head) {{ head = Identity(x) }}", opset)


def split(model, *later, **options):
    return run_passes(model, [Step.of("yolo_split", **options), *later], Context())


def test_v5_multiplies_by_objectness():
    model = head_model("B,N,7")
    (record,) = split(model)
    outputs = run(model, x=np.array([[[10, 20, 4, 6, 0.5, 0.25, 1.0]]], np.float32))
    assert record.details["layout"] == "v5"
    assert outputs["boxes"].tolist() == [[[8, 17, 12, 23]]]
    assert outputs["scores"].tolist() == [[[0.125, 0.5]]]


def test_v8_is_transposed_and_may_have_other_channels():
    model = head_model("B,7,N")
    (record,) = split(model, classes=2)
    outputs = run(model, x=np.array([[10, 20, 4, 6, 0.5, 0.25, -9]], np.float32)[..., None])
    assert record.details["layout"] == "v8"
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
    records = run_passes(head_model("B,N,384"), steps, Context())
    embeddings = np.random.default_rng(0).normal(size=(1, 9, 384)).astype(np.float32)
    with pytest.raises(InputError, match="not a decoded YOLO v5 head"):
        compose_reference(steps, records, lambda feeds, names: {"head": embeddings})({}, ["boxes", "scores"])
