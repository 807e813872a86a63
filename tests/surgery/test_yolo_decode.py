"""NMS that reads a head's convolutions, against the model's own decode."""

import numpy as np
import pytest

from benchmarks import detector_tail
from tests.surgery.passes import edit, rtx
from tests.surgery.test_nms import METHODS
from tests.surgery.yolo_models import images, v5, v8
from trt_pipeline.oracle.session import Session


def detect(model, feeds=None, **options):
    """`Edited.run` compares the outputs with numpy's NMS of the original head."""
    edited = edit(model, "yolo_split", {"nms": {"max_candidates": 40, "max_detections": 30} | options})
    outputs = edited.run(images=images() if feeds is None else feeds)
    assert outputs["num_detections"].min() > 1
    return edited


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("make", "tensors"), [(v5, 2), (v8, 4)])
def test_every_method_reads_the_logits(method, make, tensors):
    edited = detect(make(), method=method, multi_label=method in ("onnx", "plugin"))
    assert len(edited.record.details["logits"]) == tensors
    assert "head" not in edited.model.tensors()


@pytest.mark.parametrize(
    "make",
    [
        lambda: v5(opset=11),
        lambda: v5(classes=1, strides=(16, 8)),
        lambda: v8(bins=1),
        lambda: v8(classes=16),
        lambda: v5(
            spelling=lambda xy, wh, at, step, size: (xy * (2 * step) + (at - 0.5) * step, (wh + wh) * wh * size * 2)
        ),
    ],
    ids=["opset 11", "coarse level first", "no bins", "as many classes as box channels", "another spelling"],
)
def test_the_decode_is_found_by_what_it_computes(make):
    assert detect(make()).record.details["logits"]


@pytest.mark.parametrize("make", [v5, v8])
def test_any_input_size(make):
    edited = detect(make("H,W"), images(1, 48, 80))
    assert edited.record.details["logits"]
    edited.run(images=images(3, 16, 16))


def clipped(shift, scale, cells, stride, anchors):
    return shift.builder.minimum((shift * 2 - 0.5 + cells) * stride, 1000), scale * scale * (4 * anchors)


def normalised(shift, scale, cells, stride, anchors):
    cell_count = shift.builder.size(cells, 0).astype(np.float32)
    return (shift * 2 - 0.5 + cells) / cell_count, scale * scale * (4 * anchors)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda xy, wh, at, step, size: ((xy + at) * step, wh * wh * (4 * size)),
        lambda xy, wh, at, step, size: ((xy * 2 - 0.5 + at) * step, wh * (2 * size)),
        lambda xy, wh, at, step, size: ((xy * 2.01 - 0.505 + at) * step, wh * wh * (4 * size)),
        clipped,
        normalised,
    ],
    ids=["YOLOv3's centres", "linear sizes", "a slightly different gain", "a far clip", "a stride that varies"],
)
def test_another_decode_stays_as_it_is(spelling):
    edited = detect(v5("H,W", spelling=spelling))
    assert edited.record.details["logits"] == []


def test_only_the_candidates_classes_pass_through_a_sigmoid():
    model = detect(v5(classes=7)).model
    sigmoids = [node.outputs[0].name for node in model.graph.nodes if node.op == "Sigmoid"]
    shapes = {values.shape[1:] for values in Session(model, sigmoids).run({"images": images()}).values()}
    assert shapes == {(3, 30), (40, 7), (40, 1), (40, 4)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "options"), [("yolov5n.onnx", {}), ("yolov5n_static.onnx", {"unroll": 8, "max_candidates": 1024})]
)
def test_the_tail_of_yolov5n_is_lean(test_data, file, options):
    rtx()
    tail = detector_tail.measure(test_data / "yolov5n" / file, test_data / "yolov5n/photos", options)
    assert 35 < tail.moved <= detector_tail.MOST_MOVED
    assert tail.memory <= detector_tail.MOST_MEMORY
    assert options or tail.plan < detector_tail.LARGEST_PLAN
    assert bool(tail.copies) != ("unroll" in options)
