"""The real library in the real TensorRT-RTX builder. These need nvcc and TensorRT 11's headers."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest

from tests.command import as_json, trt_pipeline
from tests.plugin_library.nodes import headers_or_skip, one_node
from tests.plugin_library.plans import all_plugins, assert_has_all_outputs, build_plan, rtx_or_skip
from tests.surgery.passes import edit
from tests.surgery.test_nms_extras import HEADS
from trt_pipeline.errors import InputError
from trt_pipeline.graph.proto import to_proto
from trt_pipeline.ops import DOMAIN
from trt_pipeline.plugin_library import ensure_library
from trt_pipeline.plugin_library.headers import Release
from trt_pipeline.plugin_library.toolchain import LIBRARY_NAME

pytestmark = pytest.mark.slow

F16, F32 = np.float16, np.float32


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """For one architecture, which is four times quicker. tests/kernels compiles them all."""
    backend = rtx_or_skip()
    headers_or_skip(Release.parse(backend.name, backend.version))
    folder = tmp_path_factory.mktemp("library")
    trt_pipeline("plugins", "build", "--backend", "rtx", "-o", folder, env=os.environ | {"CUDAARCHS": "86"})
    return folder / LIBRARY_NAME


def test_the_library_says_which_headers_built_it(library, monkeypatch):
    monkeypatch.setenv("TRT_PIPELINE_PLUGIN_LIBRARY", str(library))
    assert ensure_library(rtx_or_skip().version, "rtx") == library


def test_the_library_needs_no_tensorrt_or_cuda_library_and_hides_its_own(library):
    dynamic = subprocess.check_output(["readelf", "--dynamic", "--dyn-syms", "--wide", library], text=True)
    assert "getCreators" in dynamic
    assert not any(word in dynamic for word in ("nvinfer", "tensorrt", "cuda"))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_plugin_builds_with_dynamic_shapes(library, tmp_path, dtype):
    assert_has_all_outputs(build_plan(all_plugins(dtype), tmp_path, [library]), dtype)
    assert b"max_candidates" in (tmp_path / "bundle/model.plan").read_bytes()


@pytest.mark.parametrize("embed", [False, True])
def test_the_library_is_in_the_plan_only_on_request(library, tmp_path, embed):
    build_plan(all_plugins("float16"), tmp_path, plugins=[library], embed_plugins=embed)
    assert (library.read_bytes() in (tmp_path / "bundle/model.plan").read_bytes()) is embed


def tensors(dtype, *shapes):
    return [(dtype, shape) for shape in shapes]


NORM, HEAD, DETECTOR = tensors(F32, [2, 8], [8]), [1, 2, 5, 16], tensors(F32, [1, 9, 4], [1, 9, 3])
LEVEL = tensors(F16, [1, 5, 5, 16], [1, 5, 5, 3])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("FusedLayerNorm", NORM, {"epsilon": -1.0}, "attribute epsilon is -1, but must be from 0"),
        ("FusedLayerNorm", NORM, {"epsilon": 1}, "attribute epsilon must be one float"),
        ("FusedLayerNorm", NORM, {"rms": None}, "attribute rms is missing"),
        ("FusedLayerNorm", NORM, {"axis": 2}, "axis 2 is not an axis of X [2,8]"),
        ("FusedLayerNorm", NORM[:1], {}, "has 1 inputs, but needs 2"),
        ("FusedLayerNorm", tensors(F32, [2, 8], [7]), {}, "scale [7] must have 8 elements"),
        ("FusedLayerNorm", [(F16, [2, 8]), (F32, [8])], {}, "input 1 must have the type of input 0"),
        ("FusedAttention", tensors(F16, *[[1, 2, 5, 160]] * 3), {}, "the head size is 160"),
        ("FusedAttention", tensors(F16, *[[2, 5, 16]] * 3), {}, "must have four axes"),
        ("FusedAttention", tensors(F16, HEAD, HEAD, [1, 2, 6, 16]), {}, "must be [B,H,Lq,D]"),
        ("FusedAttention", tensors(F16, HEAD, HEAD, HEAD, [1, 3, 5, 5]), {}, "does not broadcast"),
        ("BatchedNms", DETECTOR, {"score_threshold": float("nan")}, "attribute score_threshold is nan"),
        ("BatchedNms", DETECTOR, {"max_detections": 0}, "attribute max_detections is 0"),
        ("BatchedNms", tensors(F32, [1, 9, 4], [1, 8, 3]), {}, "must be [B,N,4]"),
        ("BatchedNms", tensors(F16, [1, 9, 4], [1, 9, 3]), {}, "inputs must be float32"),
        ("BatchedNms", [*DETECTOR, (F32, [1, 8])], {}, "angles [1,8] must be [B,N]"),
        ("BatchedNms", LEVEL, {"strides": [8.0]}, "attribute classes is needed with strides"),
        ("BatchedNms", LEVEL, {"strides": [8.0] * 6, "classes": 3}, "attribute strides must be 1 to 5 floats"),
        ("BatchedNms", LEVEL, {"strides": [8.0, 16.0], "classes": 3}, "needs 2 for each of 2 strides"),
        ("BatchedNms", LEVEL, {"strides": [8.0], "classes": 4}, "must be [B,H,W,4*R] and [B,H,W,4]"),
        ("BatchedNms", LEVEL[:1], {"strides": [8.0], "classes": 4, "anchors": [1.0] * 4}, "P at least 9"),
        ("BatchedNms", LEVEL[:1], {"strides": [8.0], "classes": 1, "anchors": [1.0] * 3}, "pairs for each stride"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_node_is_refused_with_the_reason(library, tmp_path, op, inputs, attributes, message):
    with pytest.raises(InputError) as error:
        build_plan(one_node(op, inputs, **attributes), tmp_path, [library])
    assert "died" not in str(error.value)
    assert message in (tmp_path / "bundle/build.log").read_text()


def run_recipe(recipe, library, folder):
    """The plugin nodes that the builder was given, once the bundle is known to be whole."""
    bundle = folder / "bundle"
    (folder / "recipe.yaml").write_text(json.dumps({"batch": {"min": 1, "opt": 2, "max": 4}} | recipe, default=str))
    options = ("-o", bundle, "--until", "build", "--set", "build.backend=rtx")
    prebuilt = os.environ | {"TRT_PIPELINE_PLUGIN_LIBRARY": str(library)}
    manifest = as_json("run", folder / "recipe.yaml", *options, env=prebuilt)
    assert manifest["stages"]["check"]["status"] == manifest["stages"]["build"]["status"] == "passed"
    (plugin,) = manifest["engine"]["plugins"]
    assert (bundle / plugin["path"]).read_bytes() == library.read_bytes()
    ops = [node.op_type for node in onnx.load(bundle / "graphs/precision.onnx").graph.node if node.domain == DOMAIN]
    assert all(op.encode() in (bundle / "model.plan").read_bytes() for op in ops)
    return ops


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_mobilevit(library, test_data, tmp_path, precision):
    recipe = {
        "source": {"onnx": test_data / "transformers/mobilevit.torchscript.onnx"},
        "samples": {"npz": test_data / "transformers/mobilevit.npz"},
        "surgery": [{"fuse_layer_norm": {"target": "plugin"}}, {"fuse_attention": {"target": "plugin"}}],
        "precision": precision,
    }
    assert sorted(run_recipe(recipe, library, tmp_path)) == ["FusedAttention"] * 9 + ["FusedLayerNorm"] * 21


def test_yolov5n(library, test_data, tmp_path):
    recipe = {
        "source": {"onnx": test_data / "yolov5n/yolov5n.onnx"},
        "samples": {"images": test_data / "yolov5n/photos"},
        "surgery": [{"yolo_split": {"layout": "v5"}}, {"nms": {"method": "plugin"}}],
        "precision": "fp16",
    }
    assert run_recipe(recipe, library, tmp_path) == ["BatchedNms"]


@pytest.mark.parametrize("head", HEADS)
def test_extras_build_around_the_plugin(library, tmp_path, head):
    make, kind, _ = HEADS[head]
    model = edit(make(), "yolo_split", {"nms": {"method": "plugin"}}).model
    assert build_plan(to_proto(model), tmp_path, [library]).outputs[-1].name == f"detection_{kind}"
