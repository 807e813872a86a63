"""CUDA graphs and the runtime cache, as a service meets them through `Runner`."""

import shutil
import sys
from contextlib import closing

import numpy as np
import pytest

from tests.doubles.cuda import Misuse
from tests.doubles.gpu import install
from tests.gpu.bundles import make_bundle, pretend_execution
from tests.gpu.test_runner import NONZERO, assert_computes, batch
from trt_pipeline.bench import first_result
from trt_pipeline.errors import InputError
from trt_pipeline.gpu.cuda_graph import captured
from trt_pipeline.gpu.replay import Replayer
from trt_pipeline.gpu.runner import Runner
from trt_pipeline.pipeline.on_gpu import benchmark, verify

BRANCH = """g (float[n] x, bool c) => (float[n] y) {
    y = If(c) <then_branch = a () => (float[n] p) { p = Neg(x) },
               else_branch = b () => (float[n] q) { q = Abs(x) }> }"""


def replays(gpu, runner, shapes):
    """For each shape, whether a graph gave its result, which must be right for new values every time."""
    found = []
    for number, shape in enumerate(shapes):
        before = gpu.graph_launches
        assert_computes(runner, batch(*shape) + number)
        found.append(gpu.graph_launches > before)
    return found


def test_rtx_captures_by_itself_in_one_context_and_waits_for_no_compilation(
    pretend_gpu, bundle, empty_cache, monkeypatch
):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    pretend_gpu.max_contexts = 1
    with Runner(bundle) as runner:
        assert replays(pretend_gpu, runner, [(2, 4)]) == [False] and pretend_gpu.compilations == 1
        assert replays(pretend_gpu, runner, [(2, 4), (8, 32), (8, 32)]) == [True, False, True]
        assert runner.cuda_graph_fallback is None


def test_rtx_says_when_it_cannot_capture(pretend_gpu, tmp_path):
    with Runner(make_bundle(tmp_path, BRANCH, weights={}, batch=1)) as runner:
        assert [runner.run({"x": [1.0], "c": True})["y"].tolist() for _ in range(3)] == [[-1]] * 3
        assert "cannot be captured" in runner.cuda_graph_fallback and not pretend_gpu.graph_launches


@pytest.mark.parametrize("release", ["1", "2"])
def test_a_released_plan_that_requires_the_users_memory_still_runs(pretend_gpu, released_bundle, tmp_path, release):
    pretend_gpu.plans_require_user_allocation = True
    copy = shutil.copytree(released_bundle.parents[1] / release / "bundle", tmp_path / "copy")
    assert verify(copy).manifest.stages["verify"].status == "passed"


def test_classic_shapes_that_recur_are_replayed_across_profiles_up_to_the_limit(pretend_gpu, classic_bundle):
    with Runner(classic_bundle, cuda_graphs=2) as runner:
        found = replays(pretend_gpu, runner, [(8, 32), (2, 4), (1, 2)] * 4)
        assert found == [False] * 6 + [True, True, False] * 2
        assert (len(pretend_gpu.graphs), runner.cuda_graph_fallback) == (2, None)
    assert pretend_gpu.allocation_count == 3  # the graphs' contexts share one input, output and set of activations


def test_graphs_are_captured_again_after_the_buffers_have_grown(pretend_gpu, classic_bundle):
    with Runner(classic_bundle) as runner:
        found = replays(pretend_gpu, runner, [(1, 2)] * 3 + [(8, 32)] + [(1, 2)] * 2)
    assert found == [False, False, True, False, False, True]


def test_graphs_can_be_turned_off(pretend_gpu, bundle, classic_bundle):
    for each in (bundle, classic_bundle):
        pretend_gpu.plans.clear()
        with Runner(each, cuda_graphs=0) as runner:
            assert not any(replays(pretend_gpu, runner, [(1, 2)] * 3))
    with pytest.raises(InputError, match="0 for none"):
        Runner(bundle, cuda_graphs=-1)


@pytest.mark.parametrize("lack", ["memory", "cuda-bindings"])
def test_a_host_that_cannot_capture_still_serves(pretend_gpu, classic_bundle, monkeypatch, lack):
    if lack == "memory":
        pretend_gpu.max_contexts = 1
    else:
        monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with Runner(classic_bundle) as runner:
        assert not any(replays(pretend_gpu, runner, [(1, 2)] * 4))
        assert lack in runner.cuda_graph_fallback


@pytest.mark.parametrize(
    ("text", "output", "result", "reason"),
    [
        (BRANCH, "y", [-1, -1, -1], "the capture failed"),
        (NONZERO, "found", [[0, 1, 2]], "depends on the data"),
        ("g (float[n] x) => (int64[1] size) { size = Shape(x) }", "size", [3], "on the host"),
    ],
    ids=["branch", "data-dependent", "host"],
)
def test_an_engine_that_no_graph_can_hold_is_launched_plainly(pretend_gpu, tmp_path, text, output, result, reason):
    pretend_gpu.host_tensors = {"size"} & {output}
    feeds = {"x": np.ones(3)} | ({"c": True} if text == BRANCH else {})
    ranges = {name: ([1], [9]) if name == "x" else ([], []) for name in feeds}
    with pretend_execution(tmp_path, text, **ranges) as execution, closing(Replayer(execution, 8)) as replayer:
        assert [replayer.infer(feeds)[output].tolist() for _ in range(4)] == [result] * 4
        assert reason in replayer.fallback and not pretend_gpu.graph_launches


def test_the_double_refuses_a_graph_whose_context_has_moved_on(monkeypatch, tmp_path):
    install(monkeypatch)
    text = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
    with pytest.raises(Misuse, match="context has changed"), pretend_execution(tmp_path, text, x=([1], [4])) as run:
        run.infer({"x": np.ones(4)})
        with captured(run) as launch:
            run.infer({"x": np.ones(2)})
            launch()


def compilations_to_serve(gpu, bundle, **options):
    before = gpu.compilations
    with Runner(bundle, **options) as runner:
        replays(gpu, runner, [(2, 4)] * 3)
    return gpu.compilations - before


def test_a_second_start_compiles_nothing_unless_the_gpu_or_the_driver_is_another(pretend_gpu, bundle, empty_cache):
    assert [compilations_to_serve(pretend_gpu, bundle) for _ in range(2)] == [2, 0]
    first = pretend_gpu.info
    for change in ({"name": "Other/GPU"}, {"cuda_driver": "13.1"}):
        pretend_gpu.info = first.model_copy(update=change)
        assert compilations_to_serve(pretend_gpu, bundle) == 2
    pretend_gpu.info = first
    assert compilations_to_serve(pretend_gpu, bundle) == 0
    assert len(list((empty_cache / "kernels").iterdir())) == 3


def test_the_general_kernels_are_saved_before_a_service_can_be_killed(pretend_gpu, bundle, tmp_path):
    with Runner(bundle, kernel_cache=tmp_path / "kernels"):
        before = pretend_gpu.compilations
        Runner(bundle, kernel_cache=tmp_path / "kernels").close()
        assert pretend_gpu.compilations == before == 1


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:70] + b"x" + data[71:]]
)
def test_a_damaged_cache_costs_only_time(pretend_gpu, bundle, empty_cache, damage):
    compilations_to_serve(pretend_gpu, bundle)
    [file] = (empty_cache / "kernels").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [compilations_to_serve(pretend_gpu, bundle) for _ in range(2)] == [2, 0]


def test_a_cache_that_cannot_be_written_costs_only_time(pretend_gpu, bundle):
    blocked = bundle / "manifest.json" / "kernels"
    assert [compilations_to_serve(pretend_gpu, bundle, kernel_cache=blocked) for _ in range(2)] == [2, 2]


def test_verify_warms_the_cache_and_bench_still_times_a_cold_start(pretend_gpu, bundle, monkeypatch):
    verify(bundle)
    assert compilations_to_serve(pretend_gpu, bundle) == 0
    # Each compilation takes 2 s, and importing TensorRT a minute.
    imported = []
    monkeypatch.setattr("trt_pipeline.gpu.engine.import_tensorrt", lambda _: imported.append(1) or pretend_gpu.tensorrt)
    monkeypatch.setattr(first_result, "perf_counter", lambda: 2.0 * pretend_gpu.compilations + 60 * bool(imported))
    first = benchmark(bundle, batch_sizes=[2]).manifest.bench.first_result
    assert (first.case, first.cold_ms, first.warm_ms) == ("profile0-batch2", 2000, 0)
