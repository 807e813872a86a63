import numpy as np
import pytest

from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.comparison import DetectionTolerance
from trt_pipeline.surgery.detection.nms_nodes import padded_detections
from trt_pipeline.tasks.detection.matching import match, with_runners_up

LAYOUT = padded_detections(0.25, 0.45, 100, {})


def one(box, label=0):
    return Detections(np.float32([box]), np.float32([0.6]), np.array([label]), np.array([0]))


def unmatched(wanted, got, candidates=None):
    found = match(wanted, got, candidates, LAYOUT, DetectionTolerance())
    return len(found.lost) + len(found.gained)


@pytest.mark.parametrize(("move", "count"), [(0.3, 0), (2, 2)])
def test_a_sliver_may_move_as_far_as_a_thicker_box(move, count):
    assert unmatched(one([0, 50, 40, 50.5]), one([0, 50 + move, 40, 50.5 + move])) == count


@pytest.mark.parametrize(("scores", "count"), [([0.6, 0.599, 0], 0), ([0.6, 0.56, 0], 2), ([0.6, 0, 0.599], 2)])
def test_a_box_may_change_to_the_class_that_it_ties_with(scores, count):
    wanted = one([0, 0, 9, 9])
    assert unmatched(wanted, one([0, 0, 9, 9], 1), with_runners_up(wanted, np.float32([scores]), 10)) == count


def test_runners_up_never_make_the_candidates_look_full():
    assert len(with_runners_up(one([0, 0, 9, 9]), np.float32([[0.6, 0.6]]), 2)) == 1


@pytest.mark.parametrize(("label", "count"), [(0, 0), (1, 1)])
def test_only_a_box_that_its_own_class_suppressed_may_survive_a_tie(label, count):
    """The two boxes overlap by 0.4501. One of another class was dropped by class_agnostic, which is no tie."""
    both = Detections(np.float32([[0, 0, 100, 100], [0, 0, 100, 45.01]]), np.float32([0.9, 0.5]), np.array([0, label]))
    assert unmatched(both[:1], both, both) == count
