import numpy as np
import pytest

from benchmarks.gate_simulation import SCENARIOS, simulate
from tests.nightly.bundles import changed, made_up_bench, rounds
from trt_pipeline.nightly.gates import compare
from trt_pipeline.nightly.options import Thresholds
from trt_pipeline.nightly.timing_gates import compare_benches
from trt_pipeline.records.bench import Span, Telemetry


def verdicts(candidate, baseline=None, **thresholds):
    findings = compare_benches(baseline or made_up_bench(), candidate, Thresholds(**thresholds))
    return {(finding.gate, finding.verdict) for finding in findings}


def both(verdict):
    return {("latency", verdict), ("throughput", verdict)}


@pytest.mark.parametrize(
    ("factor", "verdict"), [(0.5, "pass"), (1, "pass"), (1.02, "pass"), (1.05, "fail"), (3, "fail")]
)
def test_steady_timings_get_a_clear_verdict(factor, verdict):
    assert verdicts(made_up_bench(rounds(2 * factor, seed=1))) == both(verdict)


def test_each_threshold_moves_its_own_gate():
    assert verdicts(made_up_bench(rounds(2.14, seed=1)), latency="10%") == {("latency", "pass"), ("throughput", "fail")}


@pytest.mark.parametrize("factor", [1, 1.05])
def test_noise_that_could_hide_a_slowdown_is_inconclusive(factor):
    swings = np.linspace(0.85, 1.15, 20)[:, None]
    assert verdicts(made_up_bench(rounds(2 * factor) * swings)) == both("inconclusive")


def test_a_few_disturbed_rounds_do_not_move_the_verdict():
    times = rounds(seed=1)
    times[5:8] *= 2
    assert verdicts(made_up_bench(times)) == both("pass")


def test_regular_stalls_lose_throughput_though_the_median_is_unmoved():
    times = rounds(seed=1)
    times[:, ::20] *= 4
    assert verdicts(made_up_bench(times)) == {("latency", "pass"), ("throughput", "fail")}


def test_timings_without_any_noise_are_judged():
    steady, slower = (made_up_bench(np.full((3, 5), value)) for value in (2.0, 2.1))
    assert (verdicts(steady, steady), verdicts(slower, steady)) == (both("pass"), both("fail"))


def test_different_gpus_are_never_compared(baseline):
    slow = made_up_bench(rounds(20), gpu="Another GPU")
    report = compare(changed(baseline, bench=made_up_bench()), changed(baseline, bench=slow))
    assert report.verdict == "inconclusive"
    assert [(finding.baseline, finding.candidate) for finding in report.objections] == [(None, None)] * 2
    assert "different GPUs" in report.objections[0].detail


def test_losing_the_timings_is_not_a_pass(baseline):
    assert compare(changed(baseline, bench=made_up_bench()), baseline).verdict == "inconclusive"


@pytest.mark.parametrize("other", [{"batches": (4,)}, {"case": {"cuda_graph": False}}, {"times": rounds(4, count=2)}])
def test_unlike_measurements_are_not_compared(other):
    assert verdicts(made_up_bench(**{"times": rounds(4)} | other)) == both("inconclusive")


def test_an_engine_that_lost_its_cuda_graph_is_held_to_account():
    assert verdicts(made_up_bench(rounds(4), case={"cuda_graph": False, "cuda_graph_fallback": "a loop"})) == both(
        "fail"
    )


@pytest.mark.parametrize(
    ("milliseconds", "megahertz", "others", "verdict"),
    [
        (2.2, 900, 0, "inconclusive"),
        (3.0, 900, 0, "fail"),
        (2.0, 900, 0, "pass"),
        (2.0, 1100, 0, "inconclusive"),
        (2.2, 1000, 1, "inconclusive"),
        (2.0, 1000, 1, "pass"),
    ],
)
def test_a_verdict_that_the_state_of_the_gpu_explains_is_withheld(milliseconds, megahertz, others, verdict):
    def state(clock, others):
        return Telemetry(sm_clock_mhz=Span(min=clock, median=clock, max=clock), other_processes=others)

    candidate = made_up_bench(rounds(milliseconds, seed=1), telemetry=state(megahertz, others))
    assert verdicts(candidate, made_up_bench(telemetry=state(1000, 0))) == both(verdict)


@pytest.mark.slow
def test_the_gates_meet_their_targets_under_drift_spikes_and_correlated_noise():
    unchanged, slowed = simulate(SCENARIOS["all three"], comparisons=500, seed=2)
    assert unchanged["fail"] < 0.01 * 500
    assert slowed["fail"] > 0.95 * 500
    assert unchanged["pass"] > 0.9 * 500
