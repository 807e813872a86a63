"""The same code as the other tests, on a real GPU with whichever TensorRT the host has."""

import numpy as np
import pytest

import trt_pipeline
from tests.gpu.bundles import expected, make_bundle
from trt_pipeline import host
from trt_pipeline.bench import trtexec
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.engine.backends import preferred_backend
from trt_pipeline.errors import HostError
from trt_pipeline.gpu.runner import Runner
from trt_pipeline.pipeline.on_gpu import benchmark

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("real_gpu")]


def test_the_demo_is_verified_and_timed(tmp_path):
    manifest = trt_pipeline.run(DEMO_RECIPE, tmp_path / "demo", require_gpu=True).manifest
    assert {record.status for record in manifest.stages.values()} == {"passed"}
    for case in manifest.bench.cases:
        assert 0 < case.timings["transfer"].p50.value < case.timings["end_to_end"].p50.value
        assert case.layers and (case.cuda_graph or case.cuda_graph_fallback)


@pytest.fixture
def fp32_bundle(tmp_path):
    if preferred_backend().name == "rtx" and host.require_gpu().architecture == "sm_75":
        pytest.skip("TensorRT-RTX has no FP32 matrix product for Turing")
    return make_bundle(tmp_path)


def test_the_runner_crosses_profiles_replays_graphs_and_frees_its_memory(fp32_bundle):
    import pycuda.driver

    from trt_pipeline.gpu.driver import open_cuda

    rng, free = np.random.default_rng(0), []
    for _ in range(4):
        with Runner(fp32_bundle) as runner:
            for shape in [(1, 2, 8), (8, 32, 8), (2, 4, 8)] * 4:
                x = rng.normal(size=shape).astype(np.float32)
                np.testing.assert_allclose(runner.run({"x": x})["y"], expected(x), atol=1e-3)
            assert runner.cuda_graph_fallback is None
        with open_cuda().current():
            free.append(pycuda.driver.mem_get_info()[0])
    assert free[-1] >= free[1]  # the first loads kernels that stay


def test_an_engine_without_loops_is_replayed_as_a_cuda_graph(fp32_bundle):
    pytest.importorskip("cuda.bindings")
    assert [case.cuda_graph_fallback for case in benchmark(fp32_bundle).manifest.bench.cases] == [None] * 5


def test_the_runtime_cache_is_written_and_taken_again(fp32_bundle, tmp_path):
    if preferred_backend().name != "rtx":
        pytest.skip("only TensorRT-RTX has a runtime cache")
    x = np.ones((2, 4, 8), np.float32)
    for _ in range(2):
        with Runner(fp32_bundle, kernel_cache=tmp_path / "kernels") as runner:
            np.testing.assert_allclose(runner.run({"x": x})["y"], expected(x), atol=1e-3)
        assert len(list((tmp_path / "kernels").iterdir())) == 1


def test_data_dependent_outputs(tmp_path):
    if preferred_backend().name == "rtx":
        pytest.skip("TensorRT-RTX does not build NonZero")
    with Runner(make_bundle(tmp_path, "g (float[4] x) => (int64[1, k] y) { y = NonZero(x) }", weights={})) as runner:
        for x in map(np.float32, ([0, 0, 0, 0], [1, 0, 2, 3], [0, 1, 0, 0])):
            np.testing.assert_array_equal(runner.run({"x": x})["y"], np.array(np.nonzero(x)), strict=True)


def test_trtexec_takes_our_flags(fp32_bundle):
    try:
        trtexec.find_trtexec(preferred_backend().name)
    except HostError as error:
        pytest.skip(str(error))
    record = benchmark(fp32_bundle, batch_sizes=[8], trtexec=True).manifest.bench
    assert record.cases[0].trtexec, record.warnings
