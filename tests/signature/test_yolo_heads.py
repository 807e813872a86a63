import numpy as np
import pytest

from trt_pipeline.signature.heads.clues import Clues
from trt_pipeline.signature.heads.reading import read_head
from trt_pipeline.tasks.detection.head import head_boxes, head_scores, head_table

RNG = np.random.default_rng(0)
CENTRES = np.concatenate([RNG.uniform(0, 160, (2, 90, 2)), RNG.uniform(5, 60, (2, 90, 2))], axis=-1)
CORNERS = np.concatenate([CENTRES[..., :2] - CENTRES[..., 2:] / 2, CENTRES[..., :2] + CENTRES[..., 2:] / 2], axis=-1)
SPARSE, EVEN = RNG.random((2, 90, 4)) ** 30, RNG.random((2, 90, 4))


def head(*parts, channels_first=False):
    rows = np.concatenate(parts, axis=-1, dtype=np.float32)
    return rows.transpose(0, 2, 1) if channels_first else rows


def readings(values, size=None, **clues):
    return read_head(values if isinstance(values, dict) else {"y": values}, Clues(**clues), size)


def decoded(outputs, size=None):
    [found] = readings(outputs, size)
    table = head_table(found, outputs)
    return head_boxes(found, table, size), head_scores(found, table)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("boxes", [CENTRES, CORNERS], ids=["centres", "corners"])
@pytest.mark.parametrize("objectness", [False, True])
def test_decodes_every_layout_from_its_values(channels_first, boxes, objectness):
    scores = [SPARSE[..., :1], EVEN] if objectness else [SPARSE]
    corners, found = decoded({"y": head(boxes, *scores, channels_first=channels_first)})
    np.testing.assert_allclose(corners, CORNERS, atol=1e-4)
    np.testing.assert_allclose(found, SPARSE[..., :1] * EVEN if objectness else SPARSE, atol=1e-6)


@pytest.mark.parametrize("classes", [4, 7])
@pytest.mark.parametrize("boxes_first", [False, True])
@pytest.mark.parametrize("scores_first", [False, True])
def test_boxes_beside_scores_under_misleading_names(classes, boxes_first, scores_first):
    scores = np.tile(SPARSE, 2)[..., :classes]
    outputs = {"boxes": head(scores, channels_first=scores_first), "scores": head(CORNERS, channels_first=boxes_first)}
    corners, found = decoded(outputs)
    np.testing.assert_allclose(corners, CORNERS, atol=1e-4)
    np.testing.assert_allclose(found, scores, atol=1e-6)


def test_a_yolox_head_is_decoded_from_its_grid():
    offsets, logarithms = RNG.uniform(0, 1, (2, 84, 2)), RNG.normal(0.3, 1, (2, 84, 2))
    corners, _ = decoded({"y": head(offsets, logarithms, SPARSE[:, :84, :1], EVEN[:, :84])}, (64, 64))
    # Row 69 is the second cell of the second row, in the level of stride 16.
    centre, size = (offsets[:, 69] + 1) * 16, np.exp(logarithms[:, 69]) * 16
    np.testing.assert_allclose(corners[:, 69], np.hstack([centre - size / 2, centre + size / 2]), atol=1e-4)


def test_both_readings_survive_if_nothing_shows_an_objectness():
    def objectness(values, size=None, **clues):
        return [found.objectness for found in readings(values, size, **clues)]

    assert objectness(head(CENTRES, EVEN)) == [True, False]
    assert objectness(head(CENTRES, EVEN), classes=4) == [False]
    assert objectness(head(CENTRES, EVEN, channels_first=True), classes=3) == [True]
    assert objectness(head(CENTRES / 5, EVEN)[:, :63], (32, 32)) == [True]


POINTS = CENTRES[..., None, :2] + RNG.normal(0, 5, (2, 90, 4, 2))


@pytest.mark.parametrize(
    ("extra", "hints", "kind", "shape"),
    [
        (EVEN[..., :1] * 3 - 0.7, {}, "angles", None),
        (EVEN[..., :1], {"task": "obb"}, "angles", None),
        (RNG.normal(size=(2, 90, 6)), {"maps": {"p": 6}}, "masks", None),
        (RNG.normal(size=(2, 90, 6)), {}, "unknown", None),
        (POINTS, {}, "keypoints", (4, 2)),
        (np.concatenate([POINTS, EVEN[..., None]], axis=-1), {}, "keypoints", (4, 3)),
    ],
)
def test_tells_what_follows_the_scores(extra, hints, kind, shape):
    [found] = readings(head(CENTRES, SPARSE, extra.reshape(2, 90, -1), channels_first=True), **hints)
    assert (found.class_count, found.extras, found.keypoint_shape) == (4, kind, shape)


@pytest.mark.parametrize(
    "values",
    [
        head(EVEN, EVEN),
        head(CENTRES, EVEN * 5 - 2),
        head(-CENTRES, EVEN),
    ],
    ids=["all probabilities", "logits", "negative sizes"],
)
def test_is_not_fooled_by_the_shape_of_a_head(values):
    assert readings(values) == []
