"""Every TensorRT name and signature that the package uses, against the real modules.

The uses are recorded while the package runs, with the real TensorRT-RTX builder and the pretend GPU behind a
proxy. A further test fails if the source has a use that this did not reach, so the list cannot go stale.
"""

import json
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import trt_pipeline
from tests import graphs
from tests.doubles import cuda
from tests.doubles.gpu import install
from tests.doubles.tracing import Trace
from tests.engine import signatures
from tests.gpu.bundles import pretend_engine
from trt_pipeline.engine import kernels, worker
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.engine.targets import RTX_ARCHITECTURES, compute_capabilities
from trt_pipeline.gpu.cuda_graph import captured
from trt_pipeline.gpu.execution import Execution

rtx = pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.filterwarnings("ignore:Use (Deprecated|del obj):DeprecationWarning")

GRAPH = "g (float[n, 2] x) => (float[n, 2] y) { [rectify] y = Relu(x) }"
CACHE = """g (float[1,1,4,2] cache, float[1,1,1,2] x, int64[1] place) => (float[1,1,4,2] y) {
    y = TensorScatter(cache, x, place) }"""
INSPECTOR = json.dumps({"Layers": [{"Name": "relu", "LayerType": "PointWise", "Metadata": "[ONNX Layer: rectify]"}]})
#: By release: its bindings wheel, and the levels of hardware compatibility that the package lets it be asked for.
CLASSIC = {
    "10.3": ("tensorrt-cu12-bindings", ["none", "ampere_plus"]),
    "10.16": ("tensorrt-cu13-bindings", ["none", "ampere_plus", "same_compute_capability"]),
    "11.4": ("tensorrt-cu13-bindings", ["none", "ampere_plus", "same_compute_capability"]),
}


class Registry:
    def __init__(self):
        self.all_creators = []

    def load_library(self, path):
        self.all_creators.append(SimpleNamespace(name=Path(path).stem))
        return True


def builder_module():
    """The real RTX builder, with stand-ins for the two steps that need a GPU or a plugin's headers."""
    built_with = Registry()

    class Builder(rtx.Builder):
        def get_plugin_registry(self):
            return built_with

    class Runtime:
        """As in TensorRT, it has a registry of its own, and cannot load a plan whose plugins are not in it."""

        def __init__(self, logger):
            self.registry = Registry()

        def get_plugin_registry(self):
            return self.registry

        def deserialize_cuda_engine(self, plan):
            engine = Mock(name="engine")
            engine.create_engine_inspector.return_value.get_engine_information.return_value = INSPECTOR
            return engine if self.registry.all_creators == built_with.all_creators else None

    members = {name: getattr(rtx, name) for name in dir(rtx)}
    return cuda.module("builder", **members | {"Builder": Builder, "Runtime": lambda logger: Runtime(logger)})


def build(trace, folder, backend, text=GRAPH, **options):
    """Run the worker in this process, and return its last event."""
    request = BuildOptions().model_dump(mode="json") | {
        "backend": backend,
        "module": "traced",
        "compute_capabilities": [],
        "graph": str(graphs.write(folder / "graph.onnx", text, 24 if text == CACHE else 17)),
        "plan": str(folder / "model.plan"),
        "profiles": [{"x": {"min": [1, 2], "opt": [2, 2], "max": [4, 2]}}],
        "timing_cache": str(folder / "timings") if backend == "tensorrt" else None,
        "timings_must_load": False,
        "probes": [],
        "profiles_to_count": [],
    }
    events = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "traced", trace.watch(builder_module()))
        patch.setattr(worker, "emit", lambda event, **fields: events.append(fields))
        patch.setattr(worker.ctypes, "CDLL", lambda path: Mock(spec=["getCreators"]))
        worker.build(request | options, lambda **fields: events.append(fields))
    return events[-1]


def drive(folder, backend, levels=("none",)):
    """Take every branch that touches TensorRT, as that backend."""
    trace = Trace()
    gpus = compute_capabilities(RTX_ARCHITECTURES, chosen=True) if backend == "rtx" else []
    for level in levels:
        options = {"hardware_compatibility": level, "workspace": 1 << 28, "optimization_level": 1}
        options |= {"probes": [{"x": [3, 2]}], "profiles_to_count": [0]}
        build(trace, folder, backend, compute_capabilities=gpus, plugins=[str(folder / "plugin.so")], **options)
    shapes = {"cache": [1, 1, 4, 2], "x": [1, 1, 1, 2], "place": [1]}
    fixed = {name: dict.fromkeys(("min", "opt", "max"), shape) for name, shape in shapes.items()}
    assert build(trace, folder, backend, CACHE, profiles=[fixed])["aliases"] == {"y": "cache"}
    with pytest.raises(worker.Refused, match="could not build"):  # the library is not there to be embedded
        build(trace, folder, backend, plugins=[str(folder / "plugin.so")], embed_plugins=True)
    with pytest.raises(worker.Refused, match='cannot parse node "odd"'):
        build(trace, folder, backend, "g (float[n, 2] x) => (float[n, 2] y) { [odd] y = Transpose<perm = [0, 0]>(x) }")
    with pytest.raises(worker.Refused, match='values of input "x" decide the shapes'):
        build(trace, folder, backend, "g (int64[1] x) => (float[n] y) { y = ConstantOfShape(x) }")

    with pytest.MonkeyPatch.context() as patch:
        gpu = install(patch)
        gpu.tensorrt = trace.watch(gpu.tensorrt)
        for text in (GRAPH, GRAPH, "g (float[n, 2] x) => (int64[2, k] y) { y = NonZero(x) }"):  # cold, then warm
            with (
                pretend_engine(folder, text, backend, profiles=2, x=([1, 2], [4, 2])) as engine,
                closing(Execution(engine, specialised=text == GRAPH, cuda_graph=True)) as execution,
            ):
                execution.infer({"x": np.ones((3, 2))}, profile=1)
                if text == GRAPH:
                    with captured(execution), closing(Execution(engine)) as profiled:
                        profiled.infer({"x": np.ones((3, 2))})
                        profiled.time_layers(1)
    return trace


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    return {backend: drive(tmp_path_factory.mktemp(backend), backend) for backend in ("rtx", "tensorrt")}


def test_every_use_in_the_source_is_traced(traces):
    both = Trace()
    both.sites = traces["rtx"].sites | traces["tensorrt"].sites
    sources = sorted(Path(trt_pipeline.__file__).parent.rglob("*.py"))
    assert [use for path in sources for use in both.unreached(path, roots={"trt"})] == []
    importers = [
        path.name for path in sources if re.search(r"import_tensorrt\(|(import|from) tensorrt", path.read_text())
    ]
    assert importers == ["backends.py", "engine.py"], "drive() has to reach the new user of TensorRT too"


def test_uses_match_tensorrt_rtx(traces):
    assert signatures.problems(rtx, traces["rtx"].uses.items()) == []


@pytest.mark.parametrize(
    ("misuse", "problem"),
    [
        (lambda trt: trt.BuilderFlag.FP16, "BuilderFlag has no FP16"),
        (lambda trt: trt.Runtime(rtx.Logger()).deserialize_cuda_engine("a path"), "matches none"),
        (lambda trt: trt.Runtime(rtx.Logger()).deserialize_cuda_engine(b"", 1), "matches none"),
        (lambda trt: trt.Runtime(rtx.Logger()).deserialize_cuda_engine(plan=b""), "matches none"),
        (lambda trt: trt.Runtime(), "matches none"),
        (lambda trt: trt.Runtime(rtx.Logger()).deserialize_cuda_engine(b"").num_bindings, "has no num_bindings"),
        (lambda trt: setattr(trt.Runtime(rtx.Logger()), "logger", rtx.Logger()), "cannot be set"),
    ],
)
def test_the_check_catches_a_misuse(misuse, problem):
    trace = Trace()
    misuse(trace.watch(Mock()))
    [found] = signatures.problems(rtx, trace.uses.items())
    assert problem in found


def test_the_check_catches_a_callback_that_tensorrt_would_never_call():
    class Logger(rtx.ILogger):
        def log(self, message): ...

    trace = Trace()
    trace.watch(Mock()).Runtime(Logger())
    assert "calls no log with 1 arguments" in signatures.problems(rtx, trace.uses.items())[0]


def test_a_plan_takes_the_ordinary_execution_context_of_nvidias_samples(tmp_path, monkeypatch):
    configs, configure = [], worker.configure
    monkeypatch.setattr(worker, "configure", lambda *given: configs.append(configure(*given)) or configs[-1])
    build(Trace(), tmp_path, "rtx")
    assert not configs[0].get_flag(rtx.BuilderFlag.REQUIRE_USER_ALLOCATION)


def test_the_classic_branch_keeps_timings_and_reads_kernels_from_the_inspector(tmp_path):
    (tmp_path / "timings").write_bytes(b"damaged")
    built = build(Trace(), tmp_path, "tensorrt")
    assert (tmp_path / "timings").read_bytes() != b"damaged" and (tmp_path / "model.plan").stat().st_size
    assert [kernel.nodes for kernel in kernels.kernels_from_inspector(built["inspector"])] == [["rectify"]]


def test_the_classic_inspector_loads_the_plugins_that_the_plan_does_not_carry(tmp_path):
    built = build(Trace(), tmp_path, "tensorrt", plugins=[str(tmp_path / "Mine.so")])
    assert (built["inspector"], built["own_plugins"]) == (INSPECTOR, ["Mine"])


def test_the_classic_inspector_is_given_the_optimal_shapes_to_count_at(tmp_path):
    trace = Trace()
    assert build(trace, tmp_path, "tensorrt", profiles_to_count=[0]) == {"inspector": INSPECTOR}
    assert {"set_input_shape", "execution_context"} <= {name for _, _, name in trace.sites}


def test_timings_that_do_not_load_are_dropped_unless_the_file_is_the_users(tmp_path):
    (tmp_path / "timings").write_bytes(b"foreign")
    config = Mock(create_timing_cache=lambda content: [content], set_timing_cache=lambda cache, ignore: not cache[0])
    assert worker.use_timing_cache(config, tmp_path / "timings") == [b""]
    with pytest.raises(worker.Refused, match="would overwrite it"):
        worker.use_timing_cache(config, tmp_path / "timings", must_load=True)


def install_bindings(folder, wheel, release):
    """The bindings wheel, and empty libraries with the names and symbols that it needs in order to import."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--only-binary=:all:"]
    subprocess.run([*pip, "--target", folder, f"{wheel}=={release}.*"], check=True)
    listing = subprocess.check_output(["readelf", "-Wds", folder / "tensorrt_bindings" / "tensorrt.so"], text=True)
    symbols = set(re.findall(r"UND ((?:create|get|init)[A-Z]\w+)$", listing, re.MULTILINE))
    (folder / "empty.c").write_text("".join(f"void *{symbol}(void) {{ return 0; }}\n" for symbol in symbols))
    for library in re.findall(r"\[(libnv\S+)\]", listing):
        subprocess.run(["cc", "-shared", "-fPIC", folder / "empty.c", "-o", folder / library], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("release", CLASSIC)
def test_uses_match_classic_tensorrt(tmp_path, release):
    if sys.platform != "linux" or (release == "10.3" and sys.version_info >= (3, 13)):
        pytest.skip(f"TensorRT {release} has no bindings wheel that this test can load on this platform")
    wheel, levels = CLASSIC[release]
    install_bindings(tmp_path / "bindings", wheel, release)
    uses = json.dumps(list(drive(tmp_path, "tensorrt", levels).uses.items()))
    environment = dict.fromkeys(("PYTHONPATH", "LD_LIBRARY_PATH"), str(tmp_path / "bindings"))
    command = [sys.executable, signatures.__file__, "tensorrt_bindings"]
    result = json.loads(subprocess.check_output(command, input=uses, text=True, env=environment))
    assert result["version"].startswith(f"{release}.") and result["problems"] == []
