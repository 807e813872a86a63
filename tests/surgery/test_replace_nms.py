import numpy as np
import pytest

from tests.graphs import run
from tests.surgery.own_nms import (
    FIRST,
    FORMS,
    PICK,
    PLAIN,
    ROWS,
    SHIFTED,
    assert_same_detections,
    detector,
    predictions,
)
from tests.surgery.passes import build, edit, ints
from trt_pipeline.errors import InputError
from trt_pipeline.surgery.detection.own_nms import fixed_size


# Lists that are joined along the axis that would hold the batch keep it at 1.
@pytest.mark.parametrize(
    ("form", "batch"),
    [(form, 1) for form in FORMS]
    + [pytest.param(form, 3, marks=pytest.mark.slow) for form in FORMS if form != "a filter for each class"],
)
def test_gives_the_models_own_detections(form, batch):
    body, as_rows = FORMS[form]
    model, pred = detector(body), predictions(batch)
    edited = edit(model, "replace_nms", *["dynamic_batch"] * (batch > 1))
    assert_same_detections(edited.run(pred=pred), model, pred, as_rows)
    assert edited.records[0].detections.score_threshold == pytest.approx(0.5987 if form == "logits" else 0.4, abs=1e-4)


@pytest.mark.parametrize("batch", ["N", 3])
@pytest.mark.parametrize("form", ["YOLOv7", "every class"])
def test_splits_a_list_for_the_whole_batch_by_image(form, batch):
    body, as_rows = FORMS[form]
    pred = predictions(3)
    assert_same_detections(edit(detector(body, batch), "replace_nms").run(pred=pred), detector(body), pred, as_rows)


def test_an_engine_takes_no_images_that_the_model_would_ignore():
    model, pred = detector(FORMS["class offsets"][0], "N"), predictions(3)
    assert edit(model, "replace_nms").signature[0] == "pred float32 [1,40,7]"
    assert_same_detections(edit(model, "replace_nms", "dynamic_batch").run(pred=pred), model, pred)


@pytest.mark.slow
def test_no_candidate_is_dropped_and_it_builds(tmp_path):
    model, pred = (
        detector(FORMS["every class"][0], count=1500, low=np.float32([0]), most=ints(30)),
        predictions(3, 1500),
    )
    edited = edit(model, "replace_nms", "dynamic_batch")
    assert_same_detections(edited.run(pred=pred), model, pred)
    assert build(edited.model, tmp_path).outputs[1].shape == (-1, 90, 4)


@pytest.mark.parametrize("rows", [3, 50])
def test_max_detections_keeps_the_best(rows):
    model, pred = detector(FORMS["every class"][0]), predictions(1)
    scores = edit(model, {"replace_nms": {"max_detections": rows}}).run(pred=pred)["detection_scores"][0]
    wanted = np.sort(run(model, pred=pred)["y"][:, 4])[::-1]
    assert scores.tolist() == np.pad(wanted, (0, rows))[:rows].tolist()


def test_takes_scores_and_classes_from_the_node_if_the_model_gives_only_boxes():
    pred = predictions(1)
    outputs = edit(detector(f"{PLAIN} y = Identity(g)"), "replace_nms").run(pred=pred)
    assert_same_detections(outputs, detector(FORMS["every class"][0]), pred)


def test_columns_can_be_named_where_their_values_are_not_recognised():
    model, pred = detector(f"{PLAIN} root = Sqrt(v2) e = Mul(g, g) y = Concat<axis=1>(e, root, cf)"), predictions(1)
    with pytest.raises(InputError, match="Name their columns with boxes"):
        edit(model, "replace_nms")
    options = {"boxes": "y[0:4]", "box_format": "corners", "scores": "y[4]"}
    assert_same_detections(edit(model, {"replace_nms": options}).run(pred=pred), model, pred)
    with pytest.raises(InputError, match='needs 4 of the 6 columns of "y"'):
        edit(model, {"replace_nms": {"boxes": "y[3:7]"}})


def test_carries_keypoints_but_never_drops_columns():
    model, pred = detector(f"{PLAIN} points = Mul(g, gain) y = Concat<axis=1>(g, v2, cf, points)"), predictions(1)
    with pytest.raises(InputError, match=r"more values, from y\[6\] on"):
        edit(model, "replace_nms")
    model.header.metadata_props.add(key="kpt_shape", value="[2, 2]")
    outputs = edit(model, "replace_nms").run(pred=pred)
    np.testing.assert_allclose(
        outputs["detection_keypoints"], outputs["detection_boxes"].reshape(1, -1, 2, 2) * [0.5, 0.4]
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{FIRST} {SHIFTED} {PICK.replace('low', 'limit')} limit = ReduceMean<keepdims=0>(sc) {ROWS}", "a constant"),
        (
            f"""{FIRST} {SHIFTED} {PICK} kept = Gather<axis=1>(b3, idx) again = Gather<axis=2>(s3, idx)
            last = NonMaxSuppression(kept, again, most, iou) y = Cast<to=1>(last)""",
            "two-stage",
        ),
    ],
    ids=["computed threshold", "two stages"],
)
def test_says_why_it_cannot(body, message):
    with pytest.raises(InputError, match=message):
        edit(detector(body), "replace_nms")


def test_the_reference_is_the_models_own_node(monkeypatch):
    original = fixed_size.NmsSettings
    monkeypatch.setattr(fixed_size, "NmsSettings", lambda **limits: original(**limits | {"iou_threshold": 0.6}))
    with pytest.raises(AssertionError, match="detection"):
        edit(detector(FORMS["class offsets"][0]), "replace_nms").run(pred=predictions(1))
