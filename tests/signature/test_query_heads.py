import numpy as np
import pytest

from tests.signature.test_yolo_heads import readings
from tests.surgery.test_top_detections import CENTRES, LABELS, LOGITS, PIXELS, ROWS, SCORES

NO_OBJECT = LOGITS + np.float32([0, 0, 0, 9])
RNG = np.random.default_rng(0)
QUERIES = np.dstack(
    [RNG.uniform(0.2, 0.8, (2, 300, 2)), RNG.uniform(0.05, 0.3, (2, 300, 2)), RNG.random((2, 300, 4)) ** 30]
)


@pytest.mark.parametrize(
    ("outputs", "tensors", "fields"),
    [
        ({"y": ROWS}, ["y"], {"box_format": "corners", "normalised": False, "labelled": True}),
        ({"y": QUERIES}, ["y"], {"box_format": "centre", "normalised": True, "labelled": False}),
        ({"l": LABELS, "b": PIXELS, "s": SCORES}, ["b", "s", "l"], {"box_format": "corners", "labelled": True}),
        ({"l": NO_OBJECT, "b": CENTRES}, ["b", "l"], {"box_format": "centre", "activation": "softmax"}),
        ({"l": LOGITS - 3, "b": CENTRES}, ["b", "l"], {"box_format": "centre", "activation": "sigmoid"}),
    ],
)
def test_recognises(outputs, tensors, fields):
    [head] = readings(outputs)
    assert (head.tensors, head.needs_nms, head.model_dump(include=set(fields))) == (tensors, False, fields)


def test_class_names_settle_the_activation():
    def activations(classes):
        return [head.activation for head in readings({"l": LOGITS + 3, "b": CENTRES}, classes=classes)]

    assert list(map(activations, (None, 3, 4))) == [["softmax", "sigmoid"], ["softmax"], ["sigmoid"]]


def test_a_few_corners_in_the_wrong_order_are_still_corners():
    rows = ROWS.copy()
    rows[0, :8, :4] = rows[0, :8][:, [2, 3, 0, 1]]
    assert [head.box_format for head in readings(rows)] == ["corners"]
    rows[..., :4] = CENTRES * 200
    assert [head.box_format for head in readings(rows)] == ["centre"]
