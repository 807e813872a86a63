import numpy as np
import pytest
from scipy.special import expit

from tests.surgery.test_top_detections import CENTRES, LABELS, LOGITS, PIXELS, ROWS, SCORES
from trt_pipeline.tasks.detection.query_head import QueryHead, recognise

NO_OBJECT = LOGITS + np.float32([0, 0, 0, 9])
QUERIES = np.tile(np.dstack([CENTRES, expit(LOGITS - 3)]), (1, 8, 1))[:, :300]


@pytest.mark.parametrize(
    ("outputs", "head"),
    [
        ({"y": ROWS}, QueryHead("y", "y", "corners", False, labelled=True)),
        ({"y": QUERIES}, QueryHead("y", "y", "centre", True)),
        ({"l": LABELS, "b": PIXELS, "s": SCORES}, QueryHead("b", "s", "corners", False, True, "l")),
        ({"l": NO_OBJECT, "b": CENTRES}, QueryHead("b", "l", "centre", True, activation="softmax")),
        ({"l": LOGITS - 3, "b": CENTRES}, QueryHead("b", "l", "centre", True, activation="sigmoid")),
        ({"l": LOGITS + 3, "b": CENTRES}, QueryHead("b", "l", "centre", True, activation="unknown")),
        ({"y": ROWS[:, ::-1]}, None),
        ({"b": PIXELS, "s": expit(LOGITS)}, None),
    ],
)
def test_recognises(outputs, head):
    assert recognise(outputs) == head


def test_class_names_settle_the_activation():
    assert [recognise({"l": LOGITS + 3, "b": CENTRES}, count).activation for count in (3, 4)] == ["softmax", "sigmoid"]


def test_a_few_corners_in_the_wrong_order_are_still_corners():
    rows = ROWS.copy()
    rows[0, :8, :4] = rows[0, :8][:, [2, 3, 0, 1]]
    assert recognise({"y": rows}).box_format == "corners"
    rows[..., :4] = CENTRES * 200
    assert recognise({"y": rows}).box_format == "centre"
