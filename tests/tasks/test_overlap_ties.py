import numpy as np
import pytest

from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.comparison import DetectionOutputs, DetectionTolerance
from trt_pipeline.tasks.detection.matching import match

LAYOUT = DetectionOutputs(
    layout="padded",
    counts="",
    boxes="",
    scores="",
    classes="",
    score_threshold=0.1,
    iou_threshold=0.5,
    max_detections=9,
)


def row(*lefts):
    """Squares of side 100 with falling scores. Two that are 33.3 apart have an IoU of 0.5."""
    boxes = np.float32([[left, 0, left + 100, 100] for left in lefts])
    return Detections(boxes, np.float32([0.9, 0.7, 0.5]), np.zeros(3, int))


@pytest.mark.parametrize(
    ("seen", "expected", "actual", "unmatched"),
    [
        (row(0, 33, 55), [0, 2], [0, 1], 0),  # the second just survives, and so suppresses the third
        (row(0, 34, 55), [0, 1], [0, 2], 0),
        (row(0, 25, 200), [0, 2], [0, 1, 2], 1),  # a clear duplicate survives
        (row(0, 40, 200), [0, 1, 2], [0, 2], 1),  # a clear survivor is suppressed
        (row(0, 20, 40), [0, 2], [0], 1),  # by a box that did not survive itself
        (row(0, 20, 200), [0, 2], [1, 2], 1),  # the worse of two wins
    ],
)
def test_only_an_overlap_at_the_threshold_is_a_tie(seen, expected, actual, unmatched):
    found = match(seen[expected], seen[actual], seen, LAYOUT, DetectionTolerance())
    assert len(found.lost) + len(found.gained) == unmatched
