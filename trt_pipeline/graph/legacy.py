"""Conventions of early exporters, which later opsets read differently.

Only a model that no runtime can run as it is written gets read the old way, so nothing valid changes its meaning.
"""

from __future__ import annotations

import logging

import onnx_graphsurgeon as gs

from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.graph.model import Model, all_nodes

_log = logging.getLogger(__name__)


def read_per_channel(model: Model) -> None:
    """MXNet's and Caffe's converters write a vector for what has one value for each channel."""
    suspects = [node for node in all_nodes(model.graph) if _has_vector(node)]
    if not suspects:
        return
    inferred = model.copy()
    infer_shapes(inferred)
    images = {node.name: node.inputs[0] for node in all_nodes(inferred.graph) if _has_vector(node)}
    by_channel = [node for node in suspects if _fits_channels(node, images[node.name])]

    slopes = [node for node in by_channel if node.op == "PRelu"]
    # One slope that cannot broadcast along the last axis shows what the exporter meant by all of them.
    if any(static_size(images[node.name], -1) not in (None, 1, static_size(node.inputs[1], 0)) for node in slopes):
        for node in slopes:
            shape = [-1] + [1] * (len(images[node.name].shape) - 2)
            node.inputs[1] = gs.Constant(model.fresh_name(f"{node.name}/slope"), node.inputs[1].values.reshape(shape))
        _log.info("%d PRelu slopes do not fit the last axis, so they are read as one for each channel.", len(slopes))
    if norms := [node for node in by_channel if node.op == "BatchNormalization"]:
        for node in norms:
            del node.attrs["spatial"]
        _log.info("%d BatchNormalization nodes have one scale for each channel, so spatial=0 is ignored.", len(norms))


def _has_vector(node: gs.Node) -> bool:
    suspect = node.op == "PRelu" or (node.op == "BatchNormalization" and not node.attrs.get("spatial", 1))
    if not suspect or node.domain or len(node.inputs) < 2 or not isinstance(node.inputs[1], gs.Constant):
        return False
    return len(node.inputs[1].shape) == 1 and node.inputs[1].values.size > 1


def _fits_channels(node: gs.Node, image: gs.Tensor) -> bool:
    return len(image.shape or ()) > 2 and static_size(image, 1) == static_size(node.inputs[1], 0)
