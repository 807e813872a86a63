import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from trt_pipeline.inputs.image import Placement
from trt_pipeline.ops.nms.settings import PADDED_OUTPUTS
from trt_pipeline.records.comparison import DetectionOutputs, DetectionTolerance
from trt_pipeline.tasks.detection.detections import DetectionsTask
from trt_pipeline.tasks.drawing import draw
from trt_pipeline.tasks.scoring import Truth

#: A 200x100 photo, halved and letterboxed into 100x100.
PLACEMENT = Placement(original=(200, 100), resized=(100, 50), offset=(0, 25), canvas=(100, 100))
MASK = np.zeros((25, 25), np.float32)
MASK[10:15, 5:15] = 3
EXTRAS = {"masks": MASK, "keypoints": np.float32([[25, 45, 0.9], [55, 55, 0.8]]), "angles": np.float32(0.5)}


def task_for(kind):
    names = dict(zip(("counts", "boxes", "scores", "classes"), PADDED_OUTPUTS, strict=True))
    layout = DetectionOutputs(
        layout="padded", **names, score_threshold=0.001, iou_threshold=0.45, max_detections=9, extras={kind: kind}
    )
    return DetectionsTask(layout, DetectionTolerance())


def outputs(kind, extra):
    values = (np.int32([[1]]), np.float32([[[20, 40, 60, 60]]]), np.float32([[0.9]]), np.int32([[0]]))
    return dict(zip(PADDED_OUTPUTS, values, strict=True)) | {kind: np.asarray(extra)[None, None]}


def answer(kind):
    return task_for(kind).answers(outputs(kind, EXTRAS[kind]), 1)[0].placed(PLACEMENT)


@pytest.mark.parametrize(
    ("kind", "harmless", "wrong", "problem"),
    [
        ("masks", MASK * (np.arange(25) != 5), np.roll(MASK, 3, axis=1), "mask IoU"),
        ("masks", MASK * 1.01, MASK * 0, "mask IoU"),
        ("keypoints", EXTRAS["keypoints"] * 1.001, EXTRAS["keypoints"] + [1, 0, 0], "keypoint distance"),
        ("keypoints", EXTRAS["keypoints"], EXTRAS["keypoints"] * [1, 1, 0.9], "keypoint confidence"),
        ("angles", 0.5 - np.pi, 0.5 + np.pi / 2, "angle error"),
        ("angles", 0.505, -0.5, "angle error"),
    ],
)
def test_rounding_passes_and_a_fault_does_not(kind, harmless, wrong, problem):
    task, expected = task_for(kind), outputs(kind, EXTRAS[kind])
    assert task.compare(expected, outputs(kind, harmless)).passed
    assert problem in task.compare(expected, outputs(kind, wrong)).problem


def test_everything_comes_in_the_photos_pixels():
    [masked], [posed], [turned] = (answer(kind).to_json([])["detections"] for kind in EXTRAS)
    assert masked["box"] + turned["box"] == pytest.approx([40, 30, 120, 70] * 2)
    assert coco_mask.toBbox(masked["mask"]) == pytest.approx([40, 30, 80, 40], abs=8)
    assert np.array(posed["keypoints"]) == pytest.approx(np.array([[50, 40, 0.9], [110, 60, 0.8]]))
    assert turned["angle"] == pytest.approx(0.5)
    first, second = answer("angles").outlines([])[0].corners[:2]
    assert second - first == pytest.approx([80 * np.cos(0.5), 80 * np.sin(0.5)])


@pytest.mark.parametrize(("kind", "point"), [("masks", (80, 50)), ("keypoints", (110, 60))])
def test_it_is_drawn(kind, point):
    picture = draw(Image.new("RGB", (200, 100)), answer(kind), [])
    assert any(picture.getpixel(point)) and not any(picture.getpixel((170, 50)))


@pytest.mark.parametrize(
    ("kind", "metric", "right", "wrong"),
    [
        (
            "masks",
            "mask_map50",
            {"segmentation": [[40, 30, 120, 30, 120, 70, 40, 70]]},
            {"segmentation": [[40, 30, 60, 30, 60, 70]]},
        ),
        ("keypoints", "keypoint_map50", {"keypoints": [50, 40, 2, 110, 60, 2]}, {"keypoints": [190, 90, 2, 5, 5, 2]}),
    ],
)
def test_it_is_scored_apart_from_the_boxes(kind, metric, right, wrong):
    def scores(label):
        scorer = task_for(kind).scorer([])
        box = {"bbox": [40, 30, 80, 40], "area": 3200, "iscrowd": 0, "category_id": 0}
        scorer.add(Truth(objects=[box | label]), answer(kind))
        return scorer.metrics(), scorer.notes()

    assert [scores(label)[0][metric] for label in (right, wrong)] == pytest.approx([1, 0])
    metrics, notes = scores({})
    assert metrics == pytest.approx({"map": 1, "map50": 1}) and "not scored" in notes[0]
