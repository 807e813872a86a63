import json

import numpy as np
import pytest

from benchmarks.fusion_kernels import build
from tests.graphs import assert_valid, ops, run
from trt_pipeline.engine.backends import find_backend
from trt_pipeline.graph.io import load_model
from trt_pipeline.ops import expand_plugins
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.registry import Step

FAMILIES = ("bert", "convnext_channels_first", "gpt2", "vit")
NAMES = [f"{family}.{exporter}" for family in FAMILIES for exporter in ("dynamo", "torchscript")]
NAMES.append("mobilevit.torchscript")


def load(test_data, name, target):
    folder = test_data / "transformers"
    counts = json.loads((folder / "counts.json").read_text())[f"{name}.onnx"]
    original = load_model(folder / f"{name}.onnx")
    model = original.copy()
    steps = [
        Step.of("fuse_layer_norm", target=target, expect=counts["norms"]),
        Step.of("fuse_attention", target=target, expect=counts["attentions"]),
    ]
    run_passes(model, steps, Context())
    return original, model, counts, dict(np.load(folder / f"{name.split('.')[0]}.npz"))


@pytest.mark.parametrize("target", ["native", "plugin"])
@pytest.mark.parametrize("name", NAMES)
def test_every_block_is_found_and_the_results_stay(test_data, name, target):
    original, model, counts, feeds = load(test_data, name, target)
    if target == "plugin":
        found = {op: ops(model).count(op) for op in ("FusedLayerNorm", "FusedAttention", "Softmax", "ReduceMean")}
        assert list(found.values()) == [counts["norms"], counts["attentions"], 0, 0]
        expand_plugins(model)
    assert_valid(model)
    expected, actual = run(original, **feeds), run(model, **feeds)
    assert max(relative_error(values, actual[output]) for output, values in expected.items()) < 1e-4


@pytest.mark.skipif(find_backend("rtx") is None, reason="needs TensorRT-RTX")
@pytest.mark.parametrize(
    "name", [name if name == "bert.torchscript" else pytest.param(name, marks=pytest.mark.slow) for name in NAMES]
)
def test_the_native_form_costs_no_kernels(test_data, name):
    original, model, counts, feeds = load(test_data, name, "native")
    before, after = (build(graph, feeds, "fp16") for graph in (original, model))
    assert len(after.kernels) <= len(before.kernels)
    assert after.fused_attentions == counts["attentions"]
