"""How many multiplications by weights each layer does, and in which type."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.operators import RECURRENT_OPS
from trt_pipeline.oracle.rounding import MOVING_OPS, NARROW_TYPES
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.operators import ATTENTION_OPS, LAYER_OPS
from trt_pipeline.precision.structure import Roles
from trt_pipeline.shapes import Shape, Tensors


@dataclass(frozen=True)
class LayerWork:
    multiplications: int
    #: The least of the numbers of rows and of columns, if the layer is a matrix product.
    narrowest: int | None = None


def weighted_layers(roles: Roles) -> list[gs.Node]:
    """The layers that multiply the model's data by weights, so not those inside an attention."""
    layers = roles.flow.find(*LAYER_OPS - ATTENTION_OPS)
    return [node for node in layers if {roles.is_weight(tensor) for tensor in node.inputs[:2]} == {False, True}]


def measure_work(model: Model, feeds: Tensors, threads: int | None) -> dict[str, LayerWork]:
    """For one batch, by the name of the layer. Layers in the body of an If or a Loop are not counted."""
    probed = model.copy()
    roles, g = Roles(Flow(probed)), Builder(probed, "work")
    outer = {node.name for node in probed.graph.nodes}
    probes = {
        node.name: (node, [g.shape(g.wrap(tensor)).tensor.name for tensor in _operands(node, roles)])
        for node in weighted_layers(roles)
        if node.name in outer
    }
    if not probes:
        return {}
    names = [name for _, names in probes.values() for name in names]
    shapes = Session(probed, names, threads=threads, literal=True).run(feeds)
    return {
        name: _work(node, *(tuple(shapes[probe].tolist()) for probe in names)) for name, (node, names) in probes.items()
    }


def share_by_type(model: Model, work: Mapping[str, LayerWork]) -> dict[str, float]:
    """The share of the multiplications in each type, largest first. `model` must have its types inferred."""
    counts: Counter[str] = Counter()
    for node in model.graph.nodes:
        if node.name in work:
            counts[_type_of(node)] += work[node.name].multiplications
    return {name: count / counts.total() for name, count in counts.most_common() if count}


def stored_type(tensor: gs.Tensor) -> str | None:
    """The type that `tensor` was dequantised from, if it was."""
    node = producer(tensor)
    while node is not None and node.op in MOVING_OPS | {"Cast"}:
        node = producer(node.inputs[0])
    if node is None or not node.op.endswith("DequantizeLinear") or node.inputs[0].dtype is None:
        return None
    name = np.dtype(node.inputs[0].dtype).name.removeprefix("u")
    return f"fp{name[5]}" if name.startswith("float") else name


def _type_of(node: gs.Node) -> str:
    first, second = map(stored_type, node.inputs[:2])
    if first and second:
        return first
    return next((name for name, dtype in NARROW_TYPES.items() if node.inputs[0].dtype == dtype), "fp32")


def _operands(node: gs.Node, roles: Roles) -> list[gs.Tensor]:
    """The data, the result, and then the weights."""
    data, weights = sorted(node.inputs[:2], key=roles.is_weight)
    recurrent = node.inputs[2:3] if node.op in RECURRENT_OPS else []
    return [data, next(tensor for tensor in node.outputs if tensor.name), weights, *recurrent]


def _work(node: gs.Node, data: Shape, result: Shape, *weights: Shape) -> LayerWork:
    reads, writes, size = math.prod(data), math.prod(result), sum(map(math.prod, weights))
    if node.op in ("Conv", "ConvTranspose", "DeformConv"):
        return LayerWork((reads if node.op == "ConvTranspose" else writes) * math.prod(weights[0][1:]))
    if len(weights) > 1:
        return LayerWork(math.prod(data[:-1]) * size)
    count = math.isqrt(reads * writes * size)  # [m, k] by [k, n], however the axes lie
    return LayerWork(count, count // max(reads, size, 1))
