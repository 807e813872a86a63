"""`nms` on tensors from before a model's own NMS, whose outputs it then drops."""

import pytest

from tests.surgery.own_nms import FORMS, PLAIN, assert_same_detections, detector, predictions
from tests.surgery.passes import edit
from trt_pipeline.errors import InputError

LIMITS = {"iou_threshold": 0.3, "score_threshold": 0.4, "max_detections": 10}
NAMED = {"boxes": "bb", "scores": "ss", **LIMITS}


@pytest.mark.parametrize(
    ("form", "options", "batch"),
    [
        ("class offsets", NAMED, "N"),
        ("labels gathered afterwards", NAMED | {"class_agnostic": True}, 1),
        ("every class", NAMED | {"multi_label": True, "max_per_class": 10, "max_detections": 30}, "N"),
    ],
)
def test_nms_may_take_the_place_of_a_models_own_if_it_gives_the_same(form, options, batch):
    model, pred = detector(FORMS[form][0], batch), predictions(1 if batch == 1 else 3)
    assert_same_detections(edit(model, {"nms": options}).run(pred=pred), model, pred)


@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        ("class offsets", {"boxes": "b3", "scores": "s3", **LIMITS}, "other (boxes|classes)"),
        ("labels gathered afterwards", {"boxes": "b3", "scores": "s3", **LIMITS}, "other classes"),
        ("labels gathered afterwards", NAMED, "suppresses a detection"),
        ("y and x swapped", NAMED | {"boxes": "b3", "class_agnostic": True}, "other boxes"),
        ("rescaled and clipped", NAMED | {"multi_label": True}, "other boxes"),
        ("every class", NAMED, "that nms would not keep"),
        ("class offsets", NAMED | {"iou_threshold": 0.5}, "iou_threshold is 0.3, not 0.5"),
        ("class offsets", NAMED | {"score_threshold": 0.1}, "score_threshold is 0.4, not 0.1"),
    ],
)
def test_nms_never_differs_from_a_models_own_in_silence(form, options, message):
    with pytest.raises(InputError, match=f"(?s){message}.*Use replace_nms"):
        edit(detector(FORMS[form][0]), {"nms": options})


def test_a_models_own_nms_can_be_pruned_away_on_purpose():
    model = detector(FORMS["class offsets"][0])
    edited = edit(model, {"prune": {"outputs": ["bb", "ss"]}}, {"nms": {"iou_threshold": 0.9}})
    assert edited.run(pred=predictions(1))["num_detections"].item() > 10


def test_boxes_that_cannot_be_recognised_are_not_taken_for_absent():
    model = detector(f"{PLAIN} e = Mul(g, g) y = Concat<axis=1>(e, v2, cf)")
    with pytest.raises(InputError, match="no rescaled copy"):
        edit(model, {"nms": NAMED | {"multi_label": True}})
