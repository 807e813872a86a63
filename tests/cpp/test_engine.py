"""Engine, Context and the example, on the doubles."""

import shutil
import subprocess

import pytest

from tests.bundle.editing import add_plugin, editing, flip_a_bit, variant
from trt_pipeline.bundle.reader import open_bundle
from trt_pipeline.gpu.runtime_cache import cache_name
from trt_pipeline.records.engine import Gpu

pytestmark = pytest.mark.slow


def for_the_double(bundle, backend="rtx"):
    with editing(bundle) as manifest:
        manifest["engine"] |= {"backend": backend, "tensorrt_version": "1.2.3.4", "gpus": ["sm_89"], "built_on": None}
    return bundle


@pytest.fixture
def served(bundle):
    return for_the_double(bundle)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    library = tmp_path_factory.mktemp("plugin") / "lib.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=b"void getCreators() {}", check=True)
    return library.read_bytes()


@pytest.fixture
def self_test(programs):
    def run(bundle, mode="", expect=0, real=None):
        result = programs.run("self_test", bundle, expect=expect, DOUBLE_BUNDLE=real or bundle, DOUBLE_MODE=mode)
        return (result.stderr if expect else result.stdout).splitlines()[-1]

    return run


@pytest.fixture
def case(programs, served):
    def run(name, mode="", backend="rtx"):
        for_the_double(served, "rtx" if backend == "rtx" else "tensorrt")
        return programs.run(f"{backend}_cases", name, served, DOUBLE_BUNDLE=served, DOUBLE_MODE=mode)

    return run


@pytest.mark.parametrize("mode", ["", "data_dependent"])
def test_the_example_passes_on_a_detector_and_on_two_profiles(self_test, demo, served, mode):
    assert self_test(for_the_double(demo), mode) == "demo matches the reference (golden batches: 3)."
    assert self_test(served, mode).endswith("(golden batches: 6).")


def test_wrong_outputs_are_exit_1(self_test, demo, served):
    assert 'in "detections" (profile0-opt): image 0 lost class' in self_test(for_the_double(demo), "zeros", expect=1)
    assert 'in "y" (profile0-opt): relative error is 1, over the limit' in self_test(served, "zeros", expect=1)


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        ("no_gpu", "this host has no usable GPU: no device."),
        ("hopper", "this host's H100 is sm_90"),
        ("bad_plan", "TensorRT cannot load the plan: the first cause"),
        ("full", "cannot allocate an input: out of memory."),
        ("no_outputs", "cannot allocate an output: out of memory."),
        ("no_outputs data_dependent", "the allocator returned null"),
        ("no_launch", "TensorRT could not run the engine: the first cause"),
        ("crash", "the engine failed on the GPU: launch failure."),
    ],
)
def test_a_failing_host_is_exit_3_and_leaks_nothing(self_test, served, mode, message):
    assert message in self_test(served, mode, expect=3)


def test_a_later_releases_kind_is_not_judged_as_a_plain_tensor(self_test, served, tmp_path):
    edited = shutil.copytree(served, tmp_path / "edited")
    with editing(edited) as manifest:
        manifest["signature"]["outputs"]["y"]["kind"] = "hologram"
    assert "of the kind hologram" in self_test(edited, expect=2, real=served)


def test_another_version_is_refused_before_a_plugin_is_loaded(self_test, bundle):
    add_plugin(bundle, "libbroken.so", b"not a library")
    assert "this host has TensorRT-RTX 1.2.3.4" in self_test(bundle, expect=3)
    assert "libbroken.so" in self_test(for_the_double(bundle), expect=3)


@pytest.mark.parametrize("embedded", [False, True])
def test_plugins_are_ready_before_the_plan(self_test, served, plugin, embedded):
    add_plugin(served, "libown.so", plugin, embedded)
    assert "matches" in self_test(served)
    flip_a_bit(served / "plugins/libown.so")
    assert "libown.so is damaged" in self_test(served, expect=2)


def test_tensorrts_own_plugins_are_asked_for_when_the_plan_needs_them(self_test, served, tmp_path):
    assert "libnvinfer_plugin.so.1" in self_test(variant(served, tmp_path / "b", standard_plugins=True), expect=3)


@pytest.mark.parametrize("change", [{"dtype": "float16"}, {"name": "z"}])
def test_a_manifest_that_misdescribes_the_plan_is_refused(self_test, served, tmp_path, change):
    edited = shutil.copytree(served, tmp_path / "edited")
    with editing(edited) as manifest:
        manifest["engine"]["outputs"][0] |= change
    assert "and its plan differ in tensor" in self_test(edited, expect=2, real=served)


def test_a_service_is_warned_of_a_bundle_that_is_only_for_timing(case, served):
    assert not case("steps").stderr
    with editing(served) as manifest:
        manifest["precision"]["timing_only"] = True
    assert "only for timing" in case("steps").stderr


def test_a_self_test_without_evidence_does_not_pass(self_test, served):
    with editing(served) as manifest:
        manifest["golden"] = []
    assert "no golden outputs" in self_test(served, expect=2)


@pytest.mark.parametrize("backend", ["rtx", "classic"])
def test_threads_share_an_engine_and_keep_their_device(case, backend):
    assert case("threads", backend=backend).stdout == "device 0\n" * 4


@pytest.mark.parametrize("mode", ["", "data_dependent"])
def test_data_can_stay_on_the_device(case, mode):
    assert case("steps", mode).stdout == "1 input address\n"


def test_mistakes_leave_the_context_usable(case):
    result = case("mistakes", "data_dependent")
    beginnings = [
        "3 there is no GPU 2",
        "2 the context has no shapes yet",
        '2 input "x" is [99,4,8]',
        '2 input "x" is float64, and the engine takes float32',
        '2 the engine has no output "z"',
        '2 the shape of output "y" depends on the data',
        "2 the inputs' shapes do not fit each other: no golden case",
        "2 the context has no shapes yet",
        "accepted",
    ]
    lines = result.stdout.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, beginnings, strict=True)] == beginnings
    assert result.stderr.startswith("handled: no golden case")


def test_a_replaced_plugin_is_never_mistaken_for_the_loaded_one(case, served, plugin):
    add_plugin(shutil.copytree(served, served.with_suffix(".new")), "libown.so", plugin + b"\0")
    add_plugin(served, "libown.so", plugin)
    stale_manifest, stale_code = case("reload").stdout.splitlines()
    assert "libown.so is damaged" in stale_manifest and "has changed since this process loaded it" in stale_code


@pytest.mark.parametrize(
    ("mode", "launches", "fallback"),
    [
        ("", "0 0 4 4 4", ""),
        ("loop", "0 0 0 0 0", "the capture failed"),
        ("data_dependent", "0 0 0 0 0", "the shape of an output depends"),
        ("one_context", "0 0 0 0 0", "TensorRT cannot create an execution context: out of memory"),
    ],
)
def test_a_classic_engine_is_replayed_up_to_the_limit_or_launched_plainly(case, mode, launches, fallback):
    counts, reason = case("graphs", mode, "classic").stdout.splitlines()
    assert counts.strip() == launches and reason.startswith(fallback) and bool(reason) == bool(fallback)


def test_graphs_are_captured_again_after_an_output_has_grown(case):
    assert case("growth", backend="classic").stdout == "001112"


@pytest.mark.parametrize(("stream", "events"), [("default", 8), ("blocking", 8), ("non_blocking", 0)])
def test_rtx_captures_by_itself_in_one_context_whatever_the_callers_stream(case, empty_cache, stream, events):
    assert case(f"{stream}_stream").stdout == f"3 1 {events} 2\n\n"


def test_a_classic_engine_is_replayed_on_the_default_stream(case):
    assert case("default_stream", backend="classic").stdout == "2 2 0 0\n\n"


@pytest.mark.parametrize("mode", ["loop", "data_dependent"])
def test_what_rtx_cannot_capture_runs_on_the_callers_stream(case, empty_cache, mode):
    assert case("default_stream", mode).stdout.startswith("0 1 0 2\nTensorRT-RTX says")


@pytest.mark.parametrize("backend", ["rtx", "classic"])
def test_graphs_can_be_turned_off_or_left_to_the_service(case, backend):
    assert case("no_graphs", backend=backend).stdout.startswith("0 1 0 ")
    assert case("own_graph", backend=backend).stdout == "no error"


def test_compiled_kernels_are_kept_and_a_bad_cache_costs_only_time(case, served, empty_cache, monkeypatch):
    def compilations(mode=""):
        return int(case("default_stream", mode).stdout.split()[-1])

    assert [compilations(), compilations()] == [2, 0]
    [file] = (empty_cache / "kernels").iterdir()
    assert file.name == cache_name(open_bundle(served).engine, Gpu(name="L4", architecture="", cuda_driver="13.0"))
    file.write_bytes(file.read_bytes()[:-1])
    assert [compilations(), compilations(), compilations("new_driver")] == [2, 0, 2]
    monkeypatch.setenv("TRT_PIPELINE_CACHE", str(file / "not a folder"))
    assert [compilations(), compilations()] == [2, 2]
