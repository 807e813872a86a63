"""The pretend GPU's times follow known rules, so each mode's arithmetic has one right answer."""

import itertools
import json
import sys

import pytest
import typer
from typer.testing import CliRunner

from tests.gpu.bundles import make_bundle, pretend_execution, snapshot
from trt_pipeline import open_bundle
from trt_pipeline.cli.bench import bench as command
from trt_pipeline.errors import HostError, InputError
from trt_pipeline.gpu.cuda_graph import NotCapturable, captured
from trt_pipeline.pipeline.on_gpu import benchmark

#: The first profile's input and output are each 128 bytes for a sample.
ONE_MS_A_SAMPLE = 128


def bench(bundle, **options):
    return benchmark(bundle, **{"batch_sizes": [2]} | options).manifest.bench


def medians(case):
    return {mode: timing.p50.value for mode, timing in case.timings.items()}


def invoke(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_compute_transfer_and_end_to_end_are_timed_apart(pretend_gpu, bundle):
    pretend_gpu.bytes_per_ms = ONE_MS_A_SAMPLE
    record = bench(bundle)
    [case] = record.cases
    assert (case.name, case.shapes, case.cuda_graph) == ("profile0-batch2", {"x": (2, 4, 8)}, True)
    assert medians(case) == {"compute": 60, "transfer": 4, "end_to_end": 64, "overlapped": 60}
    assert case.timings["compute"].throughput.value == pytest.approx(2 / 0.060, rel=1e-4)
    assert [len(samples) for samples in case.timings["overlapped"].rounds] == [5, 5, 5]
    assert [layer.name for layer in case.layers] == [kernel.name for kernel in open_bundle(bundle).engine.kernels]
    assert sum(layer.milliseconds for layer in case.layers) == pytest.approx(60, rel=1e-4)
    assert record == open_bundle(bundle).manifest.bench and not record.warnings


@pytest.mark.parametrize(("streams", "milliseconds"), [(2, 90), (3, 60)])
def test_overlap_is_bounded_by_the_streams_and_by_the_slowest_step(pretend_gpu, bundle, streams, milliseconds):
    pretend_gpu.bytes_per_ms = ONE_MS_A_SAMPLE / 30  # 60 ms in, 60 ms of compute and 60 ms out
    [case] = bench(bundle, streams=streams).cases
    assert medians(case)["end_to_end"] == 180 and medians(case)["overlapped"] == milliseconds


def test_every_profile_is_timed_and_the_best_batch_fits_the_budget(pretend_gpu, bundle):
    record = bench(bundle, batch_sizes=None, latency_budget_ms=75, streams=1)
    names = ["profile0-batch1", "profile0-batch2", "profile0-batch4", "profile1-batch4", "profile1-batch8"]
    assert [case.name for case in record.cases] == names and "overlapped" not in record.cases[0].timings
    assert record.best.case == "profile0-batch2"
    assert (1, {"x": (4, 16, 8)}) in pretend_gpu.runs
    assert bench(bundle, latency_budget_ms=1).best.case is None


@pytest.mark.parametrize("backend", ["bundle", "classic_bundle"])
def test_a_cuda_graph_is_what_is_timed_unless_it_is_turned_off(pretend_gpu, request, backend):
    bundle = request.getfixturevalue(backend)
    pretend_gpu.launch_penalty = 2
    assert medians(bench(bundle).cases[0])["compute"] == 60
    [direct] = bench(bundle, cuda_graph=False).cases
    assert (medians(direct)["compute"], direct.cuda_graph, direct.cuda_graph_fallback) == (120, False, None)


def test_without_the_optional_packages_bench_runs_and_says_what_it_lacked(pretend_gpu, classic_bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    monkeypatch.setitem(sys.modules, "pynvml", None)
    record = bench(classic_bundle)
    assert not record.cases[0].cuda_graph and "cuda-bindings" in record.cases[0].cuda_graph_fallback
    assert record.telemetry is None
    assert "without a CUDA graph" in record.warnings[0] and "nvidia-ml-py" in record.warnings[1]


BRANCH = """g (float[2] x, bool flag) => (float[2] y) {
    y = If(flag) <then_branch = t () => (float[2] a) { a = Neg(x) }, else_branch = e () => (float[2] b) { b = Abs(x) }>
}"""


def test_an_engine_with_a_branch_falls_back_to_direct_launches(pretend_gpu, tmp_path):
    [case] = open_bundle(make_bundle(tmp_path, BRANCH, weights={}, until=None)).manifest.bench.cases
    assert not case.cuda_graph and "cannot be captured" in case.cuda_graph_fallback
    assert medians(case)["compute"] == 60


def test_a_failed_capture_leaves_the_stream_usable(pretend_gpu, tmp_path):
    feeds = {"x": [1.0, -2.0], "flag": True}
    with pretend_execution(tmp_path, BRANCH, x=([2], [2]), flag=([], [])) as execution:
        execution.infer(feeds)
        with pytest.raises(NotCapturable, match="not permitted when stream is capturing"), captured(execution):
            pass
        assert execution.infer(feeds)["y"].tolist() == [-1, 2]


def test_throttling_and_other_users_are_recorded_and_warned_of(pretend_gpu, bundle):
    pretend_gpu.throttle_reasons, pretend_gpu.pids = 0x01 | 0x04 | 0x40, [7, 8, 9]
    record = bench(bundle)
    telemetry = record.telemetry
    assert telemetry.throttling == ["power cap", "hardware thermal slowdown"] and telemetry.other_processes == 2
    spans = (telemetry.sm_clock_mhz, telemetry.memory_clock_mhz, telemetry.temperature_celsius, telemetry.power_watts)
    assert [span.median for span in spans] == [1000, 2000, 50, 100]
    assert "throttled" in record.warnings[0] and "2 other processes" in record.warnings[1]


def test_a_gpu_that_keeps_slowing_is_not_called_stable(pretend_gpu, bundle):
    slowing = itertools.count(50)
    pretend_gpu.latency_ms = lambda shapes: next(slowing)
    record = bench(bundle, cuda_graph=False, streams=1)
    assert "did not settle" in record.warnings[0] and "profile0-batch2 compute" in record.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_sizes": [9]}, "batch 9: it takes 1 to 4 and 4 to 8"),
        ({"batch_sizes": [0]}, "greater than 0"),
        ({"batch_sizes": []}, "nothing to time"),
        ({"streams": 0}, "streams"),
        ({"latency_budget_ms": float("nan")}, "finite"),
    ],
)
def test_wrong_arguments_come_before_what_the_host_lacks(no_gpu, bundle, options, message):
    with pytest.raises(InputError, match=message):
        benchmark(bundle, **options)


def test_a_bundle_is_unchanged_when_the_gpu_is_too_small(pretend_gpu, bundle):
    pretend_gpu.memory_bytes, before = 600, snapshot(bundle)
    with pytest.raises(HostError, match="out of memory"):
        bench(bundle)
    assert snapshot(bundle) == before


def test_the_command_prints_a_table_or_only_json(pretend_gpu, bundle):
    lines = invoke(bundle, "--batch", 1, "--batch", 2, "--latency-budget", 55).stdout.splitlines()
    assert "profile0-batch2 compute 60.000 +/- 0.000 60.000 60.000 33.3 +/- 0.0" in [" ".join(x.split()) for x in lines]
    assert lines[-1] == "Best with an end-to-end p99 within 55 ms: profile0-batch1."
    [case] = json.loads(invoke(bundle, "--batch", 8, "--no-cuda-graph", "--json").stdout)["bench"]["cases"]
    assert (case["name"], case["cuda_graph"]) == ("profile1-batch8", False)


def test_the_command_exits_3_without_a_gpu(no_gpu, bundle):
    result = invoke(bundle)
    assert result.exit_code == 3 and "Not run: bench" in result.stdout
