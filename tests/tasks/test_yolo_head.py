import numpy as np
import pytest

from trt_pipeline.tasks.detection.yolo_head import Hints, recognise

RNG = np.random.default_rng(0)
CENTRES = np.concatenate([RNG.uniform(0, 160, (2, 90, 2)), RNG.uniform(5, 60, (2, 90, 2))], axis=-1)
CORNERS = np.concatenate([CENTRES[..., :2] - CENTRES[..., 2:] / 2, CENTRES[..., :2] + CENTRES[..., 2:] / 2], axis=-1)
SPARSE, EVEN = RNG.random((2, 90, 4)) ** 30, RNG.random((2, 90, 4))


def head(*parts, channels_first=False):
    rows = np.concatenate(parts, axis=-1, dtype=np.float32)
    return rows.transpose(0, 2, 1) if channels_first else rows


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("boxes", [CENTRES, CORNERS], ids=["centres", "corners"])
@pytest.mark.parametrize("objectness", [False, True])
def test_decodes_every_layout_from_its_values(channels_first, boxes, objectness):
    scores = [SPARSE[..., :1], EVEN] if objectness else [SPARSE]
    values = head(boxes, *scores, channels_first=channels_first)
    found = recognise(values)
    corners, decoded = found.decode(values)
    assert found.decided_by == "scores"
    np.testing.assert_allclose(corners, CORNERS, atol=1e-4)
    np.testing.assert_allclose(decoded, SPARSE[..., :1] * EVEN if objectness else SPARSE, atol=1e-6)


def test_says_when_nothing_shows_an_objectness():
    assert recognise(head(CENTRES, EVEN)).decided_by == "nothing"
    assert not recognise(head(CENTRES, EVEN), Hints(classes=4)).objectness
    assert recognise(head(CENTRES, EVEN, channels_first=True), Hints(classes=3)).objectness
    assert recognise(head(CENTRES, EVEN)[:, :63], Hints(image_size=(32, 32))).decided_by == "grid"


POINTS = CENTRES[..., None, :2] + RNG.normal(0, 5, (2, 90, 4, 2))


@pytest.mark.parametrize(
    ("extra", "hints", "kind", "shape"),
    [
        (EVEN[..., :1] * 3 - 0.7, Hints(), "angles", None),
        (EVEN[..., :1], Hints(rotated=True), "angles", None),
        (RNG.normal(size=(2, 90, 6)), Hints(prototypes=6), "masks", None),
        (RNG.normal(size=(2, 90, 6)), Hints(), "unknown", None),
        (POINTS, Hints(), "keypoints", (4, 2)),
        (np.concatenate([POINTS, EVEN[..., None]], axis=-1), Hints(), "keypoints", (4, 3)),
    ],
)
def test_tells_what_follows_the_scores(extra, hints, kind, shape):
    found = recognise(head(CENTRES, SPARSE, extra.reshape(2, 90, -1), channels_first=True), hints)
    assert (found.classes, found.extras, found.keypoint_shape) == (4, kind, shape)


@pytest.mark.parametrize(
    "values",
    [
        head(EVEN, EVEN),
        head(CENTRES, EVEN * 5 - 2),
        head(-CENTRES, EVEN),
        head(CORNERS, EVEN[..., :1], EVEN[..., :1] > 0.5),
    ],
    ids=["all probabilities", "logits", "negative sizes", "labels"],
)
def test_is_not_fooled_by_the_shape_of_a_head(values):
    assert recognise(values) is None
