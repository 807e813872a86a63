"""Small bundles for the tests of `verify`, `bench` and `Runner`, and the fixtures that hand them out."""

import hashlib
import shutil
from contextlib import closing, contextmanager

import numpy as np
import pytest
import yaml

import trt_pipeline
from tests import graphs
from tests.bundle.editing import variant
from trt_pipeline.engine.backends import find_backend
from trt_pipeline.engine.targets import RTX_DEFAULT_ARCHITECTURES
from trt_pipeline.errors import HostError
from trt_pipeline.gpu.driver import require_driver
from trt_pipeline.gpu.engine import open_engine
from trt_pipeline.gpu.execution import Execution
from trt_pipeline.graph.lookups import specs
from trt_pipeline.records.engine import Backend, EngineRecord

#: Named, so that a bundle for the pretend GPU does not depend on the real one.
RTX_DEFAULT_GPUS = list(RTX_DEFAULT_ARCHITECTURES)
WEIGHTS = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
MODEL = """
g (float[batch, length, 8] x) => (float[batch, length, 8] y) {
    [project] a = MatMul(x, w)
    [squash] b = Tanh(a)
    [gate] c = Mul(b, x)
    [mix] d = MatMul(c, w)
    [finish] y = Add(d, x)
}"""
PROFILES = [
    {"x": {"min": [1, 2, 8], "opt": [2, 4, 8], "max": [4, 6, 8]}},
    {"x": {"min": [4, 2, 8], "opt": [8, 16, 8], "max": [8, 32, 8]}},
]


def expected(x):
    return (np.tanh(x @ WEIGHTS) * x) @ WEIGHTS + x


def make_bundle(folder, text=MODEL, weights=None, until="build", **recipe):
    folder.mkdir(exist_ok=True)
    graphs.write(folder / "model.onnx", text, **({"w": WEIGHTS} if weights is None else weights))
    defaults = {
        "source": {"onnx": "model.onnx"},
        "profiles": PROFILES if text == MODEL else [],
        "precision": "fp32",
        "bench": {"warm_up_seconds": 0, "min_rounds": 3, "max_rounds": 3},
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(defaults | recipe))
    return trt_pipeline.run(folder / "recipe.yaml", folder / "bundle", until=until).path


def pretend_engine(folder, text, backend="tensorrt", profiles=1, **ranges):
    """For graphs that only classic TensorRT builds. `ranges` are (min, max) shapes by input name."""
    graphs.write(folder / "debug.onnx", text)
    (folder / "model.plan").write_text(text)
    graph = graphs.parse(text).graph
    record = EngineRecord(
        sha256=hashlib.sha256(text.encode()).hexdigest(),
        size_bytes=len(text),
        backend=backend,
        tensorrt_version="10.3.0.26",
        gpus=["sm_89"],
        built_on=None,
        hardware_compatibility="none",
        inputs=specs(graph.inputs),
        outputs=specs(graph.outputs),
        profiles=[{name: {"min": low, "opt": high, "max": high} for name, (low, high) in ranges.items()}] * profiles,
        plugins=[],
        kernels=[],
        fused_attentions=0,
        activation_bytes=None,
        weight_bytes=None,
    )
    return open_engine(folder, record)


@contextmanager
def pretend_execution(folder, text, **ranges):
    with pretend_engine(folder, text, **ranges) as engine, closing(Execution(engine)) as execution:
        yield execution


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="session")
def built_bundle(tmp_path_factory):
    pytest.importorskip("tensorrt_rtx")
    return make_bundle(tmp_path_factory.mktemp("built"), build={"backend": "rtx", "gpus": RTX_DEFAULT_GPUS})


@pytest.fixture
def bundle(built_bundle, tmp_path):
    """A copy, as on another host: the model, the recipe and the first folder are not beside it."""
    return shutil.copytree(built_bundle, tmp_path / "copy")


@pytest.fixture
def classic_bundle(built_bundle, tmp_path, monkeypatch):
    """The same, on a host with classic TensorRT. Only the pretend GPU takes its plan for a classic one."""
    backend = Backend(name="tensorrt", version="10.3.0.26")
    monkeypatch.setattr(
        "trt_pipeline.bundle.compatibility.find_backend",
        lambda name: backend if name == "tensorrt" else find_backend(name),
    )
    return variant(built_bundle, tmp_path / "classic", backend=backend.name, tensorrt_version=backend.version)


@pytest.fixture
def real_gpu():
    try:
        require_driver()
    except HostError as error:
        pytest.skip(str(error))


@pytest.fixture
def no_gpu(monkeypatch):
    def absent():
        raise HostError("this host has no GPU")

    monkeypatch.setattr("trt_pipeline.host.require_gpu", absent)
