"""Operators that ONNX does not have, each with one expansion into operators that it does.

An operator's module defines `expand(g, node)`, which builds the node's outputs from its own inputs and
attributes. The oracle, `edit --expand-plugins` and the kernel tests all use that one definition.
"""

from __future__ import annotations

from importlib import import_module

import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, all_graphs, all_nodes

DOMAIN = "trt_pipeline"
#: How TensorRT's parser finds the creators in our plugin library.
PLUGIN_ATTRIBUTES = {"plugin_version": "1", "plugin_namespace": DOMAIN}

_MODULES = {
    "BatchedNms": "batched_nms",
    "CombinedNonMaxSuppression": "combined_nms",
    "EfficientNMS_TRT": "nms.efficient",
    "FusedAttention": "attention",
    "FusedLayerNorm": "layer_norm",
}
_DECOMPOSABLE = "TRT_decomposable"
_OURS = ("BatchedNms", "FusedAttention", "FusedLayerNorm")


def is_expandable(node: gs.Node) -> bool:
    # Exporters put other people's operators in whichever domain they like.
    return node.op in _MODULES and (node.op not in _OURS or node.domain == DOMAIN)


def needs_plugin_library(model: Model) -> bool:
    return any(node.domain == DOMAIN for node in all_nodes(model.graph))


def with_tensorrt_hints(model: Model) -> Model:
    """The graph to build. TensorRT refuses an `Attention` that it has no fused kernel for, unless it may split it.

    Which those are depends on the type, the head size, the GPU and the release. Where it has one it still uses it.
    """
    if not any(node.op == "Attention" for node in all_nodes(model.graph)):
        return model
    hinted = model.copy()
    for node in all_nodes(hinted.graph):
        if node.op == "Attention" and not node.domain:
            node.attrs[_DECOMPOSABLE] = 1
    return hinted


def expand_plugins(model: Model) -> int:
    """Replace every plugin node with standard ONNX, in place, and return how many there were.

    Hints to TensorRT go too, since other runtimes refuse them.
    """
    for node in all_nodes(model.graph):
        node.attrs.pop(_DECOMPOSABLE, None)
    found = [(graph, node) for graph in all_graphs(model.graph) for node in graph.nodes if is_expandable(node)]
    if not found:
        return 0
    if any(t.name and (t.dtype is None or t.shape is None) for _, node in found for t in node.inputs):
        infer_shapes(model)
    for graph, node in found:
        g = Builder(model, node.name, graph)
        values = import_module(f"{__name__}.{_MODULES[node.op]}").expand(g, node)
        for tensor, value in zip(list(node.outputs), values, strict=False):
            if tensor.name:
                g.replace(tensor, value)
    model.tidy()
    unused = {node.domain for _, node in found} - {node.domain for node in all_nodes(model.graph)}
    for entry in [entry for entry in model.header.opset_import if entry.domain in unused]:
        model.header.opset_import.remove(entry)
    return len(found)
