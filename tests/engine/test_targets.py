"""Which GPUs a plan is for, and which plugins it needs, by the real TensorRT-RTX builder."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import trt_pipeline
from tests.gpu.bundles import make_bundle
from tests.graphs import parse
from trt_pipeline import host
from trt_pipeline.engine import backends, build, targets
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.errors import HostError, InputError
from trt_pipeline.graph.io import save_model
from trt_pipeline.records.engine import Gpu

RTX = backends.find_backend("rtx")
pytestmark = pytest.mark.skipif(not RTX, reason="TensorRT-RTX is not installed")

FP8 = """g (float16[16,64] x) => (float16[16,64] y) {
    q = QuantizeLinear<output_dtype=17>(x, s) d = DequantizeLinear(q, s)
    qw = QuantizeLinear<output_dtype=17>(w, s) dw = DequantizeLinear(qw, s)
    y = MatMul(d, dw) }"""


@pytest.fixture
def host_has(monkeypatch):
    def pretend(architecture):
        gpu = Gpu(name="Some GPU", architecture=architecture, cuda_driver="13.0")
        monkeypatch.setattr(host, "require_gpu", lambda: gpu)

    return pretend


def test_a_turing_host_gets_its_own_plan_and_not_the_cached_one(tmp_path, host_has):
    plans = []
    for architecture in ("sm_86", "sm_75"):
        host_has(architecture)
        bundle = make_bundle(tmp_path, "g (float[4] x) => (float[4] y) { y = Relu(x) }", {}, build={"backend": "rtx"})
        plans.append(trt_pipeline.open_bundle(bundle).engine)
    assert [plan.gpus for plan in plans] == [list(targets.RTX_DEFAULT_ARCHITECTURES), list(targets.RTX_ARCHITECTURES)]
    assert plans[0].sha256 != plans[1].sha256
    with pytest.raises(InputError, match='node "project" for sm_75: FP32 GEMM is not supported'):
        make_bundle(tmp_path, build={"backend": "rtx"})


@pytest.mark.parametrize("wanted", [[], ["sm_90"]])
def test_a_gpu_with_no_name_is_built_for_as_the_current_one(host_has, wanted):
    host_has("sm_90")
    assert targets.compute_capabilities(targets.rtx_targets(RTX, wanted), chosen=bool(wanted)) == ["CURRENT"]
    with pytest.raises(InputError, match="this host's GPU alone"):
        targets.rtx_targets(RTX, ["sm_89", "sm_90"])


@pytest.mark.parametrize(("architecture", "message"), [("sm_90", "A test build failed"), ("sm_70", "sm_75 or later")])
def test_a_gpu_that_rtx_cannot_serve_is_refused_before_any_work(host_has, architecture, message):
    if host.find_gpu():
        pytest.skip("CURRENT is only refused on a host with no GPU")
    host_has(architecture)
    with pytest.raises(HostError, match=message):
        backends.require_backend(BuildOptions(backend="rtx"))
    assert backends.require_backend(BuildOptions(backend="rtx", gpus=["sm_89"])) == RTX


def test_an_fp8_plan_lists_only_gpus_that_have_fp8(tmp_path, host_has):
    host_has("sm_89")
    (graph,) = save_model(parse(FP8, 23, s=np.float16(1), w=np.ones((64, 64), np.float16)), tmp_path / "m.onnx")
    engine = build.build_engine(graph, tmp_path, RTX, [], BuildOptions())
    assert engine.gpus == ["sm_89", "sm_120", "sm_121"]
    assert engine.excluded_gpus == {"sm_80": "fp8_e4m3", "sm_86": "fp8_e4m3"}
    with pytest.raises(InputError, match="uses fp8_e4m3, which sm_86 cannot run") as refusal:
        build.build_engine(graph, tmp_path, RTX, [], BuildOptions(gpus=["sm_86", "sm_89"]))
    assert refusal.value.key == ("build", "gpus")


def test_a_plugin_from_the_global_registry_counts_as_tensorrts_own_whatever_its_name(tmp_path, monkeypatch):
    """That is where `init_libnvinfer_plugins` puts ModulatedDeformConv2d, and where this stand-in goes."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "plugin_library/python_creators"), prepend=":")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PLUGIN_FIELDS", json.dumps({"ModulatedDeformConv2d": {}}))
    monkeypatch.setenv("PLUGIN_JOURNAL", str(tmp_path / "journal"))
    node = helper.make_node("ModulatedDeformConv2d", ["x"], ["y"], "deform", plugin_namespace="trt_pipeline")
    x, y = ([helper.make_tensor_value_info(name, 1, [4])] for name in "xy")
    (tmp_path / "m.onnx").write_bytes(helper.make_model(helper.make_graph([node], "g", x, y)).SerializeToString())
    assert build.build_engine(tmp_path / "m.onnx", tmp_path, RTX, [], BuildOptions()).standard_plugins
    assert not build.build_test_engine(RTX, BuildOptions()).standard_plugins
