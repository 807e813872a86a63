"""These build real plans with TensorRT-RTX, which needs no GPU."""

import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.graphs import parse
from trt_pipeline import host
from trt_pipeline.engine import backends, kernels
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.errors import HostError, InputError
from trt_pipeline.graph.io import save_model
from trt_pipeline.records.engine import Backend, Gpu
from trt_pipeline.shapes import ShapeRange
from trt_pipeline.storage import sha256_file
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.registry import Step

pytestmark = pytest.mark.skipif(not backends.find_backend("rtx"), reason="TensorRT-RTX is not installed")


def write(path, text, **weights):
    return save_model(parse(text, **weights), path)[0]


CONV = "g (float[B,3,H,W] x) => (float[B,8,?,?] y) { c = Conv(x, w) y = Relu(c) }"
ABORT_AT_RELU = """
import os, sys

class Tripwire:
    def write(self, text):
        os.write(1, text.encode())
        if '"op": "Relu"' in text:
            os.abort()

    def flush(self): ...

sys.stdout = Tripwire()
"""
SMALL = {"x": ShapeRange(min=(1, 3, 8, 8), opt=(2, 3, 16, 16), max=(4, 3, 32, 32))}
LARGE = {"x": ShapeRange(min=(8, 3, 64, 64), opt=(8, 3, 64, 64), max=(8, 3, 64, 64))}


@pytest.fixture
def build(tmp_path):
    def build(graph=None, profiles=(SMALL,), on_progress=None, **options):
        graph = graph or write(tmp_path / "m.onnx", CONV, w=np.ones((8, 3, 3, 3), np.float32))
        chosen = BuildOptions(backend="rtx", **options)
        backend = backends.require_backend(chosen)
        return build_engine(graph, tmp_path / "out", backend, profiles, chosen, on_progress=on_progress)

    return build


def test_the_record_comes_from_the_builder(build, tmp_path):
    phases = []
    engine = build(
        profiles=[SMALL, LARGE], on_progress=lambda *step: phases.append(step), workspace="64MiB", optimization_level=1
    )
    assert engine.sha256 == sha256_file(tmp_path / "out" / "model.plan")
    assert engine.tensorrt_version == backends.find_backend("rtx").version
    assert engine.tensorrt_version.count(".") == 3
    assert [str(spec) for spec in engine.inputs + engine.outputs] == [
        "x float32 [-1,3,-1,-1]",
        "y float32 [-1,8,-1,-1]",
    ]
    assert any("Conv_0" in kernel.nodes for kernel in engine.kernels)
    assert engine.weight_bytes >= 8 * 27 * 4 and engine.activation_bytes > 0
    assert phases
    log = (tmp_path / "out" / "build.log").read_text()
    assert "MaxShape: [4,3,32,32]" in log and "MinShape: [8,3,64,64]" in log


def test_target_gpus_reach_the_plan(build):
    one, default = build(gpus=["sm_89"]), build()
    assert one.gpus == ["sm_89"] and "sm_86" in default.gpus
    assert one.sha256 != default.sha256


@pytest.mark.parametrize(
    "options", [{}, {"unroll": 3}, {"multi_label": True, "max_per_class": 2, "max_detections": 2000}], ids=str
)
def test_portable_nms_builds_for_any_number_of_boxes_even_for_turing(build, tmp_path, options):
    model = parse("g (float[B,N,7] x) => (float[B,N,7] head) { head = Sigmoid(x) }", 11)
    run_passes(model, [Step.of("yolo_split"), Step.of("nms", method="portable", **options)], Context())
    (graph,) = save_model(model, tmp_path / "nms.onnx")
    engine = build(graph, [{"x": ShapeRange(min=(1, 5, 7), opt=(2, 500, 7), max=(4, 5000, 7))}], gpus=["sm_75"])
    assert engine.outputs[1].shape == (-1, options.get("max_detections", 100), 4)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Mystery(x)", r'cannot parse node "Mystery_0" \(Mystery\)'),
        ("n = NonZero(x) y = Cast<to=1>(n)", "NonZero_0"),
    ],
)
def test_a_refusal_names_the_node_and_keeps_the_log(build, tmp_path, body, message):
    graph = write(tmp_path / "bad.onnx", f"g (float[B,3,H,W] x) => (float[?,?] y) {{ {body} }}")
    with pytest.raises(InputError, match=message) as refusal:
        build(graph)
    assert "ERROR" in Path(str(refusal.value).rpartition("log is ")[2].rstrip(".")).read_text()


def test_a_native_abort_becomes_an_error_that_names_the_node(build, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(ABORT_AT_RELU)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(InputError, match=r'crashed \(Aborted\) while parsing node "Relu_1" \(Relu\)'):
        build()


def test_an_interrupt_kills_the_builder(build, tmp_path, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *args, **kwargs: started.append(popen(*args, **kwargs)) or started[0]
    )

    def interrupt(*step):
        raise KeyboardInterrupt

    # One convolution can be built between two polls, which would leave nothing to interrupt.
    layers = " ".join(f"t{at + 1} = Conv<pads=[1,1,1,1]>(t{at}, w)" for at in range(300))
    text = f"g (float[B,3,H,W] x) => (float[?,3,?,?] t300) {{ t0 = Relu(x) {layers} }}"
    deep = write(tmp_path / "deep.onnx", text, w=np.ones((3, 3, 3, 3), np.float32))
    with pytest.raises(KeyboardInterrupt):
        build(deep, on_progress=interrupt)
    assert started[0].poll() == -signal.SIGTERM


def test_a_library_that_is_not_one(build, tmp_path):
    with pytest.raises(HostError, match="does not exist"):
        build(plugins=[tmp_path / "libmine.so"])
    shutil.copy(__file__, tmp_path / "libmine.so")
    with pytest.raises(HostError, match=r"cannot load the plugin library .*libmine\.so"):
        build(plugins=[tmp_path / "libmine.so"])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"gpus": ["sm_90"]}, 'cannot build for "sm_90"'), ({"hardware_compatibility": "ampere_plus"}, "is for classic")],
)
def test_options_that_rtx_cannot_honour_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        backends.require_backend(BuildOptions(backend="rtx", **options))


@pytest.fixture
def classic_host(monkeypatch):
    def pretend(version="10.3.0.30", gpu=True):
        found = backends.find_backend
        classic = Backend(name="tensorrt", version=version)
        monkeypatch.setattr(backends, "find_backend", lambda name: classic if name == "tensorrt" else found(name))

        def require_gpu():
            if not gpu:
                raise HostError("this host has no GPU")
            return Gpu(name="Some GPU", architecture="sm_86", cuda_driver="12.6")

        monkeypatch.setattr(host, "require_gpu", require_gpu)

    return pretend


@pytest.mark.parametrize(("gpu", "chosen"), [(True, "tensorrt"), (False, "rtx")])
def test_auto_takes_classic_tensorrt_only_with_a_gpu(classic_host, gpu, chosen):
    classic_host(gpu=gpu)
    assert backends.require_backend(BuildOptions()).name == chosen


@pytest.mark.parametrize(
    ("machine", "options", "message"),
    [
        ({"gpu": False}, {}, "builds on a GPU"),
        ({"version": "8.6.1.6"}, {}, "too old"),
        ({}, {"gpus": ["sm_89"]}, "builds for the GPU that it runs on"),
        ({}, {"hardware_compatibility": "same_compute_capability"}, "10.9 or later"),
    ],
)
def test_what_classic_tensorrt_lacks_is_said_before_building(classic_host, machine, options, message):
    classic_host(**machine)
    with pytest.raises(HostError, match=message):
        backends.require_backend(BuildOptions(backend="tensorrt", **options))


def test_kernels_from_the_inspector_count_an_attention_once_across_profiles():
    nodes = "[ONNX Layer: /a[0]/MatMul]\\u001f[ONNX Layer: /a[0]/Softmax]"
    found = kernels.kernels_from_inspector(f"""{{"Layers": [
        {{"Name": "sync", "LayerType": "wait"}},
        {{"Name": "_gemm_mha_v2_myl0_4", "LayerType": "kgen", "Metadata": "{nodes}"}},
        {{"Name": "_gemm_mha_v2_myl1_4", "LayerType": "kgen", "Metadata": "{nodes}"}}]}}""")
    assert [kernel.nodes for kernel in found] == [["/a[0]/MatMul", "/a[0]/Softmax"]] * 2
    assert kernels.count_fused_attentions(found) == 1
    with_scale = found[0].model_copy(update={"nodes": ["/a[0]/Mul", *found[0].nodes]})
    assert kernels.count_fused_attentions([*found, with_scale]) == 1
