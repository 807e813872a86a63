import json
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from tests.gpu.bundles import expected, make_bundle, pretend_execution
from trt_pipeline.errors import CheckFailed, HostError, InputError
from trt_pipeline.gpu.runner import Runner

NONZERO = "g (float[n] x) => (int64[1, k] found, float[n] twice) { found = NonZero(x) twice = Add(x, x) }"


def batch(*shape):
    return np.random.default_rng(shape).normal(size=(*shape, 8)).astype(np.float32)


def assert_computes(runner, x, **options):
    np.testing.assert_allclose(runner.run({"x": x}, **options)["y"], expected(x), atol=1e-4)


def test_shapes_grow_shrink_and_cross_profiles(pretend_gpu, bundle):
    with Runner(bundle) as runner:
        assert [str(spec) for spec in (*runner.inputs, *runner.outputs)] == [f"{n} float32 [-1,-1,8]" for n in "xy"]
        for shape in [(1, 2), (8, 32), (2, 4), (4, 5), (4, 7)]:
            assert_computes(runner, batch(*shape))
        assert_computes(runner, batch(4, 5), profile=1)
    assert [profile for profile, _ in pretend_gpu.runs] == [0, 1, 0, 0, 1, 1]
    assert pretend_gpu.allocation_count == 5  # the activations, and the input and the output, which each grew once


def test_results_outlive_the_next_run_and_the_runner(pretend_gpu, bundle):
    with Runner(bundle) as runner:
        first = runner.run({"x": batch(2, 4)})["y"]
        runner.run({"x": -batch(2, 4)})
    np.testing.assert_allclose(first, expected(batch(2, 4)), atol=1e-4)
    runner.close()
    with pytest.raises(InputError, match="closed"):
        runner.run({"x": batch(2, 4)})


def test_a_service_is_warned_of_a_bundle_that_is_only_for_timing(pretend_gpu, tmp_path):
    with pytest.warns(UserWarning, match="only for timing"):
        Runner(make_bundle(tmp_path, samples="noise", precision="fp16")).close()


def test_threads_share_a_runner(pretend_gpu, bundle):
    with Runner(bundle) as runner, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda size: assert_computes(runner, batch(size, 4)), [1, 2, 3, 4, 8] * 4))


def test_views_doubles_and_lists_are_taken(pretend_gpu, bundle):
    with Runner(bundle) as runner:
        assert_computes(runner, batch(4, 2).transpose(1, 0, 2)[::-1])
        assert_computes(runner, batch(2, 4).astype(np.float64))
        assert_computes(runner, batch(2, 4).astype(">f4"))
        assert runner.run({"x": batch(1, 2).tolist()})["y"].shape == (1, 2, 8)


@pytest.mark.parametrize(
    ("feeds", "profile", "message"),
    [
        ({}, None, 'no value was given for input "x"'),
        ({"X": batch(2, 4)}, None, 'no input "X"'),
        (batch(2, 4), None, "mapping from names"),
        ({"x": batch(9, 4)}, None, r'profile 1 takes "x" from \[4,2,8\] to \[8,32,8\], not \[9,4,8\]'),
        ({"x": batch(4)}, None, r"not \[4,8\]"),
        ({"x": batch(8, 4)}, 0, "profile 0 takes"),
        ({"x": batch(2, 4)}, 2, "no profile 2"),
        ({"x": batch(2, 4).astype(np.uint8)}, None, "must be float32, not uint8"),
        ({"x": np.full((2, 4, 8), 1e300)}, None, "do not fit float32"),
        ({"x": [[1.0], []]}, None, "not an array"),
    ],
)
def test_wrong_feeds_are_refused_and_the_runner_goes_on(pretend_gpu, bundle, feeds, profile, message):
    with Runner(bundle) as runner:
        with pytest.raises(InputError, match=message):
            runner.run(feeds, profile=profile)
        assert_computes(runner, batch(2, 4))


def test_bfloat16_scalars_booleans_and_integers(pretend_gpu, tmp_path):
    text = """g (bfloat16[2] x, float scale, int32[2] ids) => (bfloat16[2] y, float square, bool[2] same) {
        y = Add(x, x) square = Mul(scale, scale) same = Equal(ids, ids) }"""
    with Runner(make_bundle(tmp_path, text, weights={})) as runner:
        outputs = runner.run({"x": np.float32([1.5, -3]), "scale": 3.0, "ids": [1, 2]})
        with pytest.raises(InputError, match="do not fit int32"):
            runner.run({"x": np.float32([1, 2]), "scale": 3.0, "ids": [1, 2**40]})
    assert outputs["y"].dtype == ml_dtypes.bfloat16 and outputs["y"].tolist() == [3, -6]
    assert outputs["square"].shape == () and outputs["square"] == 9
    assert outputs["same"].tolist() == [True, True]


def test_data_dependent_outputs_grow_and_may_be_empty(pretend_gpu, tmp_path):
    with pretend_execution(tmp_path, NONZERO, x=([0], [500])) as execution:
        for x in map(np.float32, ([0, 0], [0, 1, 0, 2], np.ones(500), [3], [])):
            outputs = execution.infer({"x": x})
            np.testing.assert_array_equal(outputs["found"], np.array(np.nonzero(x)), strict=True)
            np.testing.assert_array_equal(outputs["twice"], 2 * x, strict=True)


def test_an_output_that_tensorrt_keeps_on_the_host(pretend_gpu, tmp_path):
    pretend_gpu.host_tensors = {"size"}
    with pretend_execution(
        tmp_path, "g (float[n] x) => (int64[1] size) { size = Shape(x) }", x=([1], [9])
    ) as execution:
        assert execution.infer({"x": np.zeros(7)})["size"].tolist() == [7]


def test_shapes_that_contradict_each_other(pretend_gpu, tmp_path):
    text, sizes = "g (float[n] a, float[n] b) => (float[n] c) { c = Add(a, b) }", ([1], [4])
    with pretend_execution(tmp_path, text, a=sizes, b=sizes) as execution:
        with pytest.raises(InputError, match=r"cannot take a \[2\], b \[3\]: Shape mismatch"):
            execution.infer({"a": np.ones(2), "b": np.ones(3)})
        assert execution.infer({"a": np.ones(2), "b": np.ones(2)})["c"].tolist() == [2, 2]


def test_running_out_of_memory_is_a_host_error_and_passes(pretend_gpu, bundle):
    pretend_gpu.memory_bytes = 10_000
    with Runner(bundle) as runner:
        with pytest.raises(HostError, match="ran out of memory"):
            runner.run({"x": batch(8, 32)})
        assert_computes(runner, batch(1, 2))


def test_running_out_of_memory_inside_the_allocator(pretend_gpu, tmp_path):
    pretend_gpu.memory_bytes = 5000
    with pytest.raises(HostError, match="out of memory"), pretend_execution(tmp_path, NONZERO, x=([1], [500])) as run:
        run.infer({"x": np.ones(500)})


def test_a_fault_on_the_gpu_is_reported_and_everything_is_freed(pretend_gpu, bundle):
    pretend_gpu.next_fault = "an illegal memory access was encountered"
    with pytest.raises(CheckFailed, match="illegal memory access"), Runner(bundle) as runner:
        runner.run({"x": batch(2, 4)})


def test_a_damaged_file_is_named_before_the_host_is_looked_at(no_gpu, bundle):
    (bundle / "model.plan").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"model\.plan is damaged"):
        Runner(bundle)


def test_each_lack_of_the_host_is_one_sentence(pretend_gpu, bundle, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(HostError, match=r"pycuda cannot be imported.*gpu"):
        patch.setitem(sys.modules, "pycuda.driver", None)
        Runner(bundle)
    with monkeypatch.context() as patch, pytest.raises(HostError, match="is sm_70"):
        patch.setattr(pretend_gpu, "info", pretend_gpu.info.model_copy(update={"architecture": "sm_70"}))
        Runner(bundle)
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["engine"]["tensorrt_version"] = "1.0.0.1"
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(HostError, match=r"built by TensorRT-RTX 1\.0\.0\.1"):
        Runner(bundle)


def test_a_manifest_that_does_not_describe_its_plan_is_refused(pretend_gpu, bundle):
    Runner(bundle).close()
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["engine"]["profiles"] *= 2
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="not those of its plan"):
        Runner(bundle)


def test_the_real_runtime_says_why_it_cannot_load_a_plan(pretend_gpu, bundle, monkeypatch):
    import tensorrt_rtx

    from trt_pipeline.bundle.reader import open_bundle
    from trt_pipeline.gpu.engine import open_engine

    monkeypatch.setattr(pretend_gpu, "tensorrt", tensorrt_rtx)
    record = open_bundle(bundle).engine
    (bundle / "model.plan").write_bytes(b"not a plan" * 100)
    with pytest.raises(HostError, match=r"cannot load .*model\.plan: .*Serialization"), open_engine(bundle, record):
        pass
