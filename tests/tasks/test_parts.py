"""A limit holds for every part: each corner, each class, and real tokens apart from padding."""

import numpy as np
import pytest

from tests.signature.observing import judged, signature_of
from tests.tasks.test_kinds import normal, yolo_head
from trt_pipeline.check.criteria import as_asked, quantised_criteria
from trt_pipeline.inputs.cases import Case
from trt_pipeline.recipe.check import CheckOptions
from trt_pipeline.records.comparison import Comparison, Criteria, DetectionOutputs, Tolerance, Trial
from trt_pipeline.tasks.outputs import compare_outputs, excess
from trt_pipeline.tasks.padding import mask_name, with_masks
from trt_pipeline.tasks.parts import filled_corners, pool_parts

LENGTHS = np.array([3, 12, 7, 5])
REAL = np.arange(12) < LENGTHS[:, None]


def criteria_for(expected, classes=0, **limits):
    return judged(expected, Tolerance(**{"relative": 0.01} | limits), classes=classes)


def compare(expected, actual, feeds=None, **options):
    expected = with_masks(feeds or {}, {"y": expected})
    [comparison] = compare_outputs(expected, {"y": actual}, criteria_for(expected, **options))
    return comparison


def in_int8(expected):
    exact = criteria_for({"y": expected})
    return quantised_criteria(exact, [{"y": expected}])


def failures(expected, actual, cases, criteria=None):
    criteria, count = criteria or in_int8(expected), len(expected)
    rows = [(case.start + np.arange(case.slots)) % count for case in cases]
    batches = [compare_outputs({"y": expected[some]}, {"y": actual[some]}, criteria) for some in rows]
    parts = pool_parts(cases, batches, criteria, count)
    assert all((excess(part, criteria) <= 1) == part[0].passed for part in parts.values()), "a search sees the same"
    return {name: one.problem for name, [one] in parts.items() if not one.passed}


def sweep(count, batch=8):
    return [Case(f"samples-{start}", 0, {"x": (batch, 8)}, start, {"x": 0}) for start in range(0, count, batch)]


def logits_of(answers, classes):
    return 0.1 * normal(len(answers), classes) + 4 * np.eye(classes, dtype=np.float32)[answers]


def test_a_ruined_corner_is_not_averaged_away():
    expected = normal(256, 4, 6)
    actual = expected.copy()
    actual[:8] *= 0.28
    cases = [*sweep(256)[1:], Case("profile0-max", 0, {"x": (8, 64)}, 0, {"x": 0})]
    [(part, problem)] = failures(expected, actual, cases).items()
    assert part == "profile0-max" and problem.startswith("relative error is 0.72,")


@pytest.mark.parametrize(("slots", "flipped", "passes"), [(1, 1, True), (8, 2, True), (8, 6, False)])
def test_a_corner_of_few_samples_fails_only_beyond_chance(slots, flipped, passes):
    expected = np.arange(256)
    actual = np.where(expected < flipped, -1, expected)
    assert (not failures(expected, actual, [*sweep(256)[1:], Case("min", 0, {"x": (slots, 1)}, 0, {"x": 0})])) == passes


def test_small_corners_get_more_samples():
    corners = [
        Case("opt", 0, {"x": (2,)}, 0, {"x": 0}),
        Case("min", 0, {"x": (1,)}, 2, {"x": 0}),
        Case("max", 0, {"x": (8,)}, 3, {"x": 0}),
    ]
    assert [(case.shapes["x"], case.start) for case in filled_corners(corners, 99)] == [((1,), n) for n in range(3, 10)]
    assert filled_corners(corners, 1) == []


@pytest.mark.parametrize("as_index", [False, True])
def test_a_rare_class_may_not_vanish(as_index):
    answers = np.where(np.arange(256) % 64 == 9, 7, np.arange(256) % 7)
    expected = logits_of(answers, 8)
    actual = expected * np.float32([1] * 7 + [0])
    sides = (expected.argmax(axis=1), actual.argmax(axis=1)) if as_index else (expected, actual)
    assert "class 7 loses 4 of its 4 answers" in failures(*sides, sweep(256))["all samples"]


def test_a_rare_class_is_judged_even_if_its_column_is_on_another_scale():
    expected = 9 * normal(256, 5)
    expected[:, 4] = 0.01 * normal(256, seed=1)
    expected[:, 0] = np.abs(expected[:, 0]) + 1
    expected[9::64, :4] = -0.5
    actual = expected + np.float32([0.6, 0, 0, 0, 0])
    assert in_int8(expected).kinds["y"].column_scales
    assert "class 4 loses 4 of its 4 answers" in failures(expected, actual, sweep(256))["all samples"]


def test_one_flipped_sample_is_chance_however_often_it_fills_a_batch():
    expected = logits_of(np.arange(16), 1000)
    actual = expected.copy()
    expected[3, 900], actual[3, 900] = 3.7, 4.3
    assert not failures(expected, actual, [*sweep(16), Case("max", 0, {"x": (64, 8)}, 16, {"x": 0})])


@pytest.mark.parametrize("classes", [2, 10, 100, 1000])
def test_noise_within_the_limits_loses_no_class(classes):
    for seed in range(5):
        expected = normal(256, classes, seed=seed)
        assert not failures(expected, expected + 0.03 * normal(256, classes, seed=seed + 9), sweep(256))


def test_a_rare_class_of_detections_may_not_vanish():
    names = {name: name for name in ("counts", "boxes", "scores", "classes")}
    layout = DetectionOutputs(layout="flat", **names, score_threshold=0.25, iou_threshold=0.5, max_detections=99)
    criteria = quantised_criteria(Criteria(default=Tolerance(), detections=layout), [])
    boxes = np.float32([[20 * n, 0, 20 * n + 9, 9] for n in range(20)])
    found = {"counts": np.zeros(20, int), "boxes": boxes, "scores": np.full(20, 0.9), "classes": np.arange(20) // 19}
    for photos, problem in ((1, ""), (4, "class 1 loses 4 of its 4 answers")):
        batches = [compare_outputs(found, {name: rows[:19] for name, rows in found.items()}, criteria)] * photos
        [verdict] = pool_parts(sweep(photos, 1), batches, criteria, photos)["all samples"]
        assert verdict.problem.partition(",")[0] == problem


def test_a_rare_class_of_a_raw_head_may_not_vanish():
    expected = np.tile(yolo_head(), (64, 1, 1))
    expected[5::32, 9, 4:] = [0.5, 0.1, 0.1, 0.9]
    actual = expected * np.float32([1] * 7 + [0.3])
    exact = judged({"y": expected}, Tolerance())
    criteria = quantised_criteria(exact, [{"y": expected}])
    assert failures(expected, actual, sweep(128), criteria)["all samples"].startswith("class 2 loses 4 of its 4")


def test_an_absolute_limit_holds_for_every_batch_of_a_quantised_graph():
    expected = normal(64, 4, 6)
    actual = expected + (np.arange(64) == 9)[:, None, None]
    criteria = as_asked(in_int8(expected), CheckOptions(tolerance={"absolute": 0.5}), signature_of({"y": expected}))
    assert failures(expected, actual, sweep(64), criteria) == {
        "all samples": "absolute error is 1, over the limit of 0.5"
    }


def class_map(side):
    labels = np.zeros((2, 64, 64), np.int64)
    labels[:, 32:], labels[0, :side, :side] = 1, 2
    return labels


@pytest.mark.parametrize("as_scores", [False, True])
@pytest.mark.parametrize(("side", "problem"), [(2, ""), (5, "class 2 loses 25 of its 25 answers")])
def test_a_small_class_may_not_vanish_from_a_map_but_a_speck_may(as_scores, side, problem):
    expected, actual = class_map(side), class_map(0)
    if as_scores:
        expected, actual = (np.eye(3, dtype=np.float32)[one].transpose(0, 3, 1, 2) + 30 for one in (expected, actual))
    comparison = compare(expected, actual, **{"classes": 3} if as_scores else {"agreement": 0.99})
    assert comparison.problem.partition(",")[0] == problem
    [stored] = Trial(subject="", case="", shapes={}, comparisons=[comparison]).comparisons
    assert stored == Comparison.model_validate_json(comparison.model_dump_json())


@pytest.mark.parametrize("zoom", [1, 4])
def test_a_faint_region_may_lose_its_edge_at_any_resolution(zoom):
    expected, actual = np.zeros((2, 1, 256 * zoom, 256 * zoom), np.int32)
    expected[:, : 8 * zoom, : 8 * zoom] = actual[:, : 7 * zoom, : 6 * zoom] = 1
    assert compare(expected, actual, agreement=0.99).passed
    assert not compare(expected, 0 * actual, agreement=0.99).passed


def test_a_bundle_from_before_class_maps_keeps_the_limits_that_its_graph_met():
    criteria = Criteria(default=Tolerance(relative=0.01, agreement=0.99))
    assert compare_outputs({"y": class_map(5)}, {"y": class_map(0)}, criteria)[0].passed


@pytest.mark.parametrize(
    ("shape", "classes", "axis"),
    [((2, 5, 8, 8), 0, 1), ((2, 150, 8, 8), 0, 1), ((2, 8, 8, 5), 0, 3), ((2, 5, 6, 8), 0, 1), ((2, 12, 5), 5, 2)],
)
def test_top_class_is_measured_along_the_class_axis(shape, classes, axis):
    expected = normal(*shape)
    actual = np.where(expected == expected.max(axis=axis, keepdims=True), -9, expected)
    assert compare(expected, actual, classes=classes, top_class=0.99).metrics["top_class"] < 0.2
    assert compare(expected, expected.astype(np.float16), classes=classes, top_class=0.99).passed


@pytest.mark.parametrize(
    ("feeds", "padding"),
    [
        ({}, -1000),
        ({}, 1000),
        ({}, -1000 + normal(4, 12, 1)),
        ({"mask": REAL.astype(np.int64)}, 300 * normal(4, 12, 6)),
        ({"mask": ~REAL}, 300 * normal(4, 12, 6)),
        ({"mask": np.where(REAL, 0, -1e4)}, 300 * normal(4, 12, 6)),
        ({"ids": REAL * 7}, 300 * normal(4, 12, 6)),
        ({"frames": normal(4, 12, 2) * REAL[..., None]}, 300 * normal(4, 12, 6)),
        ({"frames": normal(4, 12, 2), "lengths": LENGTHS}, 300 * normal(4, 12, 6)),
    ],
)
def test_padding_does_not_hide_an_error_in_real_tokens(feeds, padding):
    expected = np.where(REAL[..., None], normal(4, 12, 6, seed=1), padding).astype(np.float32)
    assert compare(expected, expected.astype(np.float16), feeds).passed
    comparison = compare(expected, np.where(REAL[..., None], 1.16 * expected, expected), feeds)
    assert not comparison.passed and comparison.metrics["relative"] == pytest.approx(0.16, rel=1e-3)
    assert not compare(expected, expected * REAL[..., None], feeds).passed, "the padding must still be right"


def test_padding_on_the_left_or_along_the_last_axis_is_found():
    masks = with_masks({"mask": REAL[:, ::-1]}, {"y": normal(4, 6, 12), "pooled": normal(4, 6)})
    assert (masks[mask_name("y")][:, 0] == REAL[:, ::-1]).all() and mask_name("pooled") not in masks


def test_padding_that_agrees_is_not_counted_as_agreement():
    real = np.arange(400) < np.array([[20], [30]])
    expected = np.arange(800).reshape(2, 400) * real
    actual = np.where(np.arange(400) < 3, -1, expected)
    assert compare(expected, actual, {"mask": real}, agreement=0.99).metrics["agreement"] == 44 / 50


def test_a_fill_does_not_make_every_class_a_near_tie():
    expected = np.float32([[5, 4, 0, 1, -1000, -1000]] * 2)
    assert compare(expected, expected[:, [1, 0, 2, 3, 4, 5]]).metrics["top_class"] == 0
