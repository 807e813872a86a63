import numpy as np
import pytest

from tests.signature.observing import judged
from trt_pipeline.records.comparison import Tolerance
from trt_pipeline.tasks.outputs import compare_outputs


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def criteria_for(values, name="y", **options):
    return judged({name: values}, Tolerance(relative=0.01), **options)


def problem(expected, actual):
    [comparison] = compare_outputs({"y": expected}, {"y": np.asarray(actual, np.float32)}, criteria_for(expected))
    return comparison.problem


def yolo_head():
    rng = np.random.default_rng(0)
    head = np.concatenate(
        [rng.uniform(8, 64, (2, 252, 4)), rng.uniform(0, 1e-3, (2, 252, 1)), np.full((2, 252, 3), 0.3)], 2
    )
    head[:, 7, 4:] = [0.9, 0.1, 0.95, 0.1]
    return head.astype(np.float32)


@pytest.mark.parametrize("rows", [1, 4, 32])
@pytest.mark.parametrize("prices", [1, 30])
def test_a_probability_beside_prices_has_its_own_scale(rows, prices):
    expected = np.hstack([3e5 + 1e4 * normal(rows, prices), 1 / (1 + np.exp(normal(rows, 1, seed=1)))])
    assert not problem(expected, expected * (1 + 1e-3 * normal(*expected.shape, seed=2)))
    assert "worst column" in problem(expected, expected + np.eye(prices + 1)[-1] * 0.09)


def test_a_small_channel_of_a_picture_has_its_own_scale():
    expected = normal(2, 4, 16, 16) * np.float32([1, 1, 1e-3, 1])[:, None, None]
    assert "worst column" in problem(expected, expected * np.float32([1, 1, 0, 1])[:, None, None])


@pytest.mark.parametrize("rows", [1, 2, 8])
@pytest.mark.parametrize("columns", [2, 10, 1000])
@pytest.mark.parametrize("variety", [1, 1e-3])
def test_a_column_that_is_small_by_chance_shares_the_others_noise(rows, columns, variety):
    for seed in range(10):
        expected = normal(1, columns, seed=seed) + variety * normal(rows, columns, seed=seed + 50)
        noise = 2e-3 * np.sqrt(np.mean(expected**2)) * normal(rows, columns, seed=seed + 99)
        assert not problem(expected, expected + noise)


def test_only_a_near_tie_may_change_the_top_class():
    expected = np.tile(normal(1, 4000), (2, 1)) + 30
    for lead, verdict in ((0.02, ""), (0.3, "share of top classes kept is 0.5, under the limit of 1")):
        expected[:, :2] = 36 + lead, 36
        actual = expected.copy()
        actual[0, :2] = actual[0, 1::-1]
        assert problem(expected, actual) == verdict


def test_one_turned_embedding_is_not_hidden_by_the_batch():
    expected = normal(64, 384)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    actual = expected.copy()
    actual[5] += 0.05 * expected[6]
    assert problem(expected, actual).startswith("cosine similarity is 0.999")


def test_a_raw_head_is_compared_by_the_boxes_that_count():
    head = yolo_head()
    assert not problem(head, head.astype(np.float16))
    for channels, factor, words in (
        (slice(4, None), 0, "score error"),
        (6, 0.95, "score error"),
        (0, 1.05, "box shift"),
    ):
        actual = head.copy()
        actual[:, 7, channels] *= factor
        assert words in problem(head, actual) and "relative error is" not in problem(head, actual)
