import ml_dtypes
import numpy as np
import pytest

from trt_pipeline.oracle import metrics
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.records.comparison import Criteria, Tolerance
from trt_pipeline.tasks.outputs import compare_outputs
from trt_pipeline.tasks.tensor import compare_arrays

EXPECTED = np.array([[3, 4, 0], [0, 0, 12]], np.float32)
ACTUAL = np.array([[4, 3, 0], [0, 0, 12]], np.float32)
TOLERANCES = [Tolerance(), Tolerance(relative=1e9), Tolerance(absolute=1e9), Tolerance(cosine=-1), Tolerance(top_k=1)]


def passes(expected, actual, **limits):
    return compare_arrays("y", np.asarray(expected), np.asarray(actual), Tolerance(**limits)).passed


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_each_metric_has_the_value_worked_out_on_paper(dtype, monkeypatch):
    monkeypatch.setattr(metrics, "_CHUNK", 4)
    found = compare_arrays("y", EXPECTED, ACTUAL.astype(dtype), Tolerance(cosine=0, top_k=1, agreement=0)).metrics
    assert found == pytest.approx({"relative": 2**0.5 / 13, "absolute": 1, "cosine": 24 / 25, "agreement": 0.5})


@pytest.mark.parametrize(
    ("met", "missed"),
    [
        ({"relative": 0.11}, {"relative": 0.1}),
        ({"absolute": 1}, {"absolute": 0.99}),
        ({"cosine": 0.95}, {"cosine": 0.97}),
        ({"top_k": 2}, {"top_k": 1}),
        ({"top_k": 1, "agreement": 0.5}, {"top_k": 1, "agreement": 0.5, "absolute": 0.5}),
    ],
)
def test_every_limit_that_is_set_must_hold(met, missed):
    assert passes(EXPECTED, ACTUAL, **met)
    assert not passes(EXPECTED, ACTUAL, **missed)


@pytest.mark.parametrize("tolerance", TOLERANCES)
@pytest.mark.parametrize(("expected", "actual"), [(1, np.nan), (np.nan, 1), (np.nan, np.nan), (1, np.inf)])
def test_nan_and_overflow_never_pass(tolerance, expected, actual):
    assert not compare_arrays("y", np.array([2.0, expected]), np.array([2.0, actual]), tolerance).passed


@pytest.mark.parametrize("fill", [-np.inf, -3e38, -1e4])
def test_masked_logits_do_not_hide_an_error_in_the_others(fill):
    assert relative_error(np.array([fill, fill, 2.0]), np.array([fill, fill, 3.0])) == 0.5


def test_a_narrow_miss_is_not_shown_as_the_limit_itself():
    found = compare_arrays("y", np.zeros(10_000, int), np.arange(10_000) // 9_999, Tolerance())
    assert found.problem == "agreement is 0.9999, under the limit of 1"


def test_shapes_are_never_broadcast():
    assert "its shape is [1,3], not [2,3]" in compare_arrays("y", EXPECTED, ACTUAL[:1], Tolerance()).problem


def test_integers_agree_exactly_unless_told_otherwise():
    assert not passes([1, 2, 3, 4], [1, 2, 3, 5], relative=1)
    assert passes([1, 2, 3, 4], [1, 2, 3, 5], agreement=0.75)
    assert passes([1, 2, 3, 4], [1, 2, 3, 5], absolute=1)


def test_all_zeros_are_marked_as_no_evidence():
    assert compare_arrays("y", np.zeros(3), np.zeros(3), Tolerance(relative=0)).empty
    assert not passes(np.zeros(3), np.ones(3), relative=0.5)
    assert not passes(np.ones(3), np.zeros(3), cosine=0.5)


def test_each_output_has_its_own_tolerance_and_none_may_be_missing():
    criteria = Criteria(default=Tolerance(relative=0.01), outputs={"b": Tolerance(absolute=1)})
    expected, actual = dict.fromkeys("ab", EXPECTED), dict.fromkeys("ab", ACTUAL)
    assert [comparison.passed for comparison in compare_outputs(expected, actual, criteria)] == [False, True]
    assert [comparison.problem for comparison in compare_outputs(expected, {"a": EXPECTED}, criteria)] == [
        "it is missing"
    ]
