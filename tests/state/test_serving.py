"""State on the pretend GPU, in Triton and in C++."""

import hashlib

import numpy as np
import pytest
from google.protobuf import text_format

from tests.bundle.editing import editing
from tests.cpp.conftest import programs  # noqa: F401
from tests.cpp.test_engine import for_the_double
from tests.doubles.gpu import QUICK_BENCH
from tests.handover.test_triton import schema  # noqa: F401
from tests.mutations.faults import edit_output
from tests.state import models
from trt_pipeline import CheckFailed, InputError, Runner, run
from trt_pipeline.bundle.golden import read_rollout
from trt_pipeline.graph.io import load_model
from trt_pipeline.handover.triton import write_triton_model
from trt_pipeline.inputs.state.rolling import Rolling, roll
from trt_pipeline.oracle.session import Session

MODELS = [models.slow_average, models.scattered, models.decoder]


def first_steps(bundle):
    steps = read_rollout(bundle, bundle.manifest.check.drifts[0]).steps[:5]
    return steps, Session(load_model(bundle.file("graphs/precision.onnx")), threads=1).run


@pytest.mark.parametrize("make", MODELS)
def test_streams_keep_their_own_state_on_the_gpu_and_reset(make, pretend_gpu, tmp_path):
    bundle = run(make(tmp_path), tmp_path / "out", overrides=QUICK_BENCH)
    assert len(bundle.manifest.verify.drifts) == 2
    assert bundle.engine.aliases == ({"cache_out": "cache"} if make is models.scattered else {})
    assert bool(bundle.manifest.bench.generation) == (make is models.decoder)
    steps, graph = first_steps(bundle)
    wanted = roll(graph, bundle.signature, steps)
    with Runner(bundle) as runner, runner.stream() as first:
        second = runner.stream()
        for _ in range(2):
            first.run(steps[0])
            for at in range(4):  # one is a step ahead of the other
                np.testing.assert_equal([second.run(steps[at]), first.run(steps[at + 1])], wanted[at : at + 2])
            first.reset()
            second.reset()
        with pytest.raises(InputError, match="feeds its own state"):
            first.run(Rolling(graph, bundle.signature).with_state(steps[0]))


def test_verify_catches_an_engine_that_drifts(pretend_gpu, tmp_path):
    def leak(model):
        edit_output(model, "h_next", lambda g, state: state * 0.9998)
        model.tidy()

    recipe, pretend_gpu.tamper = models.slow_average(tmp_path), leak
    with pytest.raises(CheckFailed, match=r"the engine differs .*900 steps of sequence 0"):
        run(recipe, tmp_path / "out", until="verify")


def test_an_update_in_place_builds_without_the_state_key(tmp_path):
    recipe, rng = models.scattered(tmp_path), np.random.default_rng(0)
    arrays = {"x": rng.normal(size=(4, 1, 1, 8)), "cache": rng.normal(size=(4, 1, 6, 8))}
    np.savez(tmp_path / "in.npz", **{name: np.float32(one) for name, one in arrays.items()}, place=np.arange(4))
    assert run(recipe, tmp_path / "out", until="build", overrides=["state={}"]).engine.aliases == {"cache_out": "cache"}


@pytest.mark.parametrize(("make", "batch", "first"), [(models.slow_average, 2, [8]), (models.decoder, 0, [1, 0, 16])])
def test_triton_keeps_the_state(make, batch, first, schema, tmp_path):  # noqa: F811
    bundle = run(make(tmp_path), tmp_path / "out", until="build")
    text = (write_triton_model([bundle.path], tmp_path / "repository").path / "config.pbtxt").read_text()
    config = text_format.Parse(text, schema["ModelConfig"]())
    [state] = config.sequence_batching.state
    assert {state.input_name: state.output_name} == bundle.signature.state
    assert (config.max_batch_size, state.initial_state[0].dims, state.initial_state[0].zero_data) == (
        batch,
        first,
        True,
    )
    assert state.input_name not in [one.name for one in config.input] and len(config.output) == 1


@pytest.mark.slow
@pytest.mark.parametrize("make", MODELS)
def test_streams_in_cpp(make, programs, tmp_path):  # noqa: F811
    bundle = run(make(tmp_path), tmp_path / "out", until="build")
    steps, graph = first_steps(bundle)
    model, types = Rolling(graph, bundle.signature), {spec.name: spec.dtype for spec in bundle.engine.inputs}

    def store(number, tensors):
        files = {name: f"golden/{number}-{name}.npy" for name in tensors}
        for name, file in files.items():
            np.save(bundle.path / file, tensors[name].astype(types.get(name, tensors[name].dtype)))
            manifest["files"][file] = hashlib.sha256((bundle.path / file).read_bytes()).hexdigest()
        return files

    with editing(bundle.path) as manifest:
        manifest["golden"] = []
        for number, step in enumerate(steps):
            feeds, profile = model.with_state(step), min(number, len(bundle.engine.profiles) - 1)
            files = {"inputs": store(number, feeds), "outputs": store(number, graph(feeds))}
            manifest["golden"].append({"name": str(number), "profile": profile, **files})
            model(step)
    for program, backend in (("rtx_cases", "rtx"), ("classic_cases", "tensorrt")):
        served = for_the_double(bundle.path, backend)
        assert programs.run(program, "stream", served, DOUBLE_BUNDLE=served).stdout == "1" * 20
