import numpy as np
import pytest

from trt_pipeline.ops.nms.settings import FLAT_OUTPUTS, PADDED_OUTPUTS
from trt_pipeline.oracle.nms import Detections, flatten, pad
from trt_pipeline.records.comparison import DetectionOutputs, DetectionTolerance
from trt_pipeline.tasks.detection.candidates import Candidates
from trt_pipeline.tasks.detection.detections import DetectionsTask

CAT, DOG = (0, 0, 100, 100, 0.9, 0), (200, 0, 300, 100, 0.6, 1)
ROWS = 3


def image(rows):
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5])


def outputs(*images, flat=False):
    found = [image(rows) for rows in images]
    return dict(
        zip(FLAT_OUTPUTS if flat else PADDED_OUTPUTS, flatten(found) if flat else pad(found, ROWS), strict=True)
    )


def compare(expected, actual, **tolerance):
    flat = "batch_indices" in expected
    roles = dict(zip(("counts", "boxes", "scores", "classes"), FLAT_OUTPUTS if flat else PADDED_OUTPUTS, strict=True))
    layout = DetectionOutputs(
        layout="flat" if flat else "padded", score_threshold=0.25, iou_threshold=0.45, max_detections=ROWS, **roles
    )
    return DetectionsTask(layout, DetectionTolerance(**tolerance)).compare(expected, actual)


@pytest.mark.parametrize("flat", [False, True])
def test_order_may_change_and_errors_are_measured(flat):
    expected = outputs([(0, 0, 100, 100, 0.601, 0), DOG], [], flat=flat)
    actual = outputs([(200, 0, 300, 101, 0.605, 1), (0, 0, 100, 100, 0.6, 0)], [], flat=flat)
    result = compare(expected, actual)
    assert result.passed and not result.empty
    assert result.metrics["box_error"] == 1
    assert result.metrics["score_error"] == pytest.approx(0.005, abs=1e-6)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    ("images", "problem"),
    [
        (([CAT], []), "image 0 lost class 1 with score 0.600"),
        (([CAT, DOG], [CAT]), "image 1 gained class 0"),
        (([], [CAT, DOG]), "image 0 lost class 0"),
        (([CAT, (200, 0, 300, 100, 0.6, 2)], []), "lost class 1"),
        (([CAT, (220, 0, 320, 100, 0.6, 1)], []), "lost class 1"),
        (([CAT, (200, 0, 300, 100, 0.55, 1)], []), "lost class 1"),
        (([CAT, CAT, DOG], []), "gained class 0"),
        (([DOG, CAT], []), "not in descending order"),
        (([CAT, (200, 0, np.nan, 100, 0.6, 1)], []), "not finite"),
    ],
)
def test_real_differences_fail(images, problem, flat):
    result = compare(outputs([CAT, DOG], [], flat=flat), outputs(*images, flat=flat))
    assert not result.passed
    assert problem in result.problem


def test_only_a_score_at_the_threshold_may_lack_a_partner():
    assert compare(outputs([CAT, (200, 0, 300, 100, 0.26, 1)]), outputs([CAT])).passed
    assert compare(outputs([CAT]), outputs([CAT, (200, 0, 300, 100, 0.26, 1)])).passed
    assert not compare(outputs([CAT, (200, 0, 300, 100, 0.28, 1)]), outputs([CAT])).passed


def test_the_last_row_of_a_full_list_is_a_threshold_too():
    one, other = (400, 0, 500, 100, 0.5, 2), (600, 0, 700, 100, 0.501, 2)
    assert compare(outputs([CAT, DOG, one]), outputs([CAT, DOG, other])).passed
    assert not compare(outputs([CAT, one]), outputs([CAT, other])).passed


def test_a_tie_may_go_to_a_box_that_the_oracle_saw_but_not_to_any_other():
    runner_up, far_behind = (15, 0, 115, 100, 0.899, 0), (0, 15, 100, 115, 0.7, 0)
    expected = Candidates.of([image([CAT, runner_up, far_behind])], 8).beside(outputs([CAT]))
    assert compare(expected, outputs([(15, 0, 115, 100, 0.901, 0)])).passed
    assert not compare(expected, outputs([(-15, 0, 85, 100, 0.901, 0)])).passed
    assert not compare(expected, outputs([(0, 15, 100, 115, 0.9, 0)])).passed


def test_unused_rows_must_be_zero():
    actual = outputs([CAT])
    actual["detection_classes"][0, 2] = -1
    assert "not zero" in compare(outputs([CAT]), actual).problem


def test_agreeing_on_nothing_is_marked_as_empty():
    result = compare(outputs([], []), outputs([], []))
    assert result.passed and result.empty


def test_boxes_without_area_match_themselves():
    line = (5, 5, 5, 9, 0.9, 0)
    assert compare(outputs([line]), outputs([line])).passed


def test_a_share_may_be_allowed_to_go_unmatched():
    assert compare(outputs([CAT, DOG]), outputs([CAT]), unmatched=0.5).passed
    assert not compare(outputs([CAT, DOG]), outputs([CAT]), unmatched=0.4).passed
