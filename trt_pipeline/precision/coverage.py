"""How much of a graph is narrow."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import BLIND_OPS
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.proto import constants
from trt_pipeline.oracle.rounding import NARROW_TYPES, QUANTISING_OPS, is_narrow
from trt_pipeline.precision.operators import is_fp32
from trt_pipeline.records.precision import PrecisionRecord


def measure_coverage(model: Model, type_name: str) -> PrecisionRecord:
    """`model` must have its types inferred."""
    nodes = list(all_nodes(model.graph))
    casts = [(node.inputs[0], node.outputs[0]) for node in nodes if node.op == "Cast"]
    return PrecisionRecord(
        type=type_name,
        weight_coverage=_share(_weights(model, nodes, type_name)),
        node_coverage=narrow_share(nodes),
        casts=sum(all(map(_is_float, ends)) and sum(map(is_narrow, ends)) == 1 for ends in casts),
    )


def narrow_share(nodes: Iterable[gs.Node]) -> float:
    """Among those of `nodes` that compute with floating-point values."""
    working = (node.inputs + node.outputs for node in nodes if node.op != "Cast" and node.op not in BLIND_OPS)
    return _share((1, any(map(is_narrow, tensors))) for tensors in working if any(map(_is_float, tensors)))


def _weights(model: Model, nodes: list[gs.Node], type_name: str) -> Iterable[tuple[int, bool]]:
    """The size of each weight, and whether it has the type. One that is quantised as the engine is built has."""
    quantised = {node.inputs[0].name for node in nodes if node.op in QUANTISING_OPS}
    is_float_type = type_name in (*NARROW_TYPES, "fp32")
    for tensor in constants(model):
        if _is_float(tensor) or tensor.name in quantised:
            yield tensor.values.size, is_narrow(tensor) if is_float_type else tensor.name in quantised


def _is_float(tensor: gs.Tensor) -> bool:
    return is_fp32(tensor) or is_narrow(tensor)


def _share(counts: Iterable[tuple[int, bool]]) -> float:
    pairs = list(counts)
    return sum(count for count, narrow in pairs if narrow) / (sum(count for count, _ in pairs) or 1)
