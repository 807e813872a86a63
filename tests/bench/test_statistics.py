import itertools

import numpy as np
import pytest

from trt_pipeline.bench.rounds import measure
from trt_pipeline.bench.statistics import summarise
from trt_pipeline.recipe.bench import BenchOptions


def take(sampler, **options):
    return measure({"compute": sampler}, 1, BenchOptions(**options), lambda: None)["compute"]


def noisy(seed, between_rounds):
    """Times with a median of 1, whose level moves from one round to the next."""
    random = np.random.default_rng(seed)
    return lambda count: np.exp(random.normal(0, between_rounds) + random.normal(0, 0.01, count)).tolist()


def test_figures_are_those_of_the_kept_samples():
    timing = summarise(np.arange(1.0, 102).reshape(1, -1).repeat(3, axis=0).tolist(), 4, 0.01)
    assert (timing.p50.value, timing.p90.value, timing.p99.value) == (51, 91, 100)
    assert timing.throughput.value == pytest.approx(4000 / 51, rel=1e-4)
    assert summarise(timing.rounds, 4, 0.01) == timing


def test_intervals_hold_the_truth_although_samples_are_correlated():
    timings = [summarise([sampler(40) for _ in range(10)], 1, 0.01) for sampler in (noisy(n, 0.03) for n in range(200))]
    true_throughput = 1000 / np.exp((0.03**2 + 0.01**2) / 2)
    assert 0.9 <= np.mean([t.p50.low <= 1 <= t.p50.high for t in timings]) < 1
    assert 0.9 <= np.mean([t.throughput.low <= true_throughput <= t.throughput.high for t in timings]) < 1


def test_a_trend_widens_the_interval_beyond_that_of_the_same_rounds_shuffled():
    drifting = np.linspace(1, 1.1, 20)[:, None].repeat(5, axis=1)
    trend, shuffled = (summarise(rounds, 1, 0.01).p50 for rounds in (drifting, drifting[np.arange(20) * 9 % 20]))
    assert trend.value == shuffled.value and trend.high - trend.low > 3 * (shuffled.high - shuffled.low)


def test_rounds_go_on_until_the_median_is_stable_or_they_run_out():
    quiet, shaky, wild = (
        [take(noisy(seed, level), warm_up_seconds=0) for seed in range(3)] for level in (0.001, 0.025, 0.2)
    )
    assert {(len(timing.rounds), timing.stable) for timing in quiet} == {(20, True)}
    assert {(len(timing.rounds), timing.stable) for timing in wild} == {(40, False)}
    assert 20 < np.mean([len(timing.rounds) for timing in shaky]) < 40


def test_the_warm_up_is_not_in_the_samples():
    times = itertools.chain([4.0] * 100, itertools.repeat(1.0))
    timing = take(lambda count: list(itertools.islice(times, count)))
    assert np.max(timing.rounds) == 1 and np.shape(timing.rounds) == (20, 40)


def test_work_too_short_for_events_to_see_still_ends():
    timing = take(lambda count: [0.0] * count)
    assert timing.stable and np.isfinite(timing.throughput.value)
