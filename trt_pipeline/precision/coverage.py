"""How much of a graph is narrow."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import BLIND_OPS
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.proto import constants
from trt_pipeline.oracle.rounding import is_narrow
from trt_pipeline.precision.operators import is_fp32
from trt_pipeline.records.precision import PrecisionRecord


def measure_coverage(model: Model, type_name: str) -> PrecisionRecord:
    """`model` must have its types inferred."""
    nodes = list(all_nodes(model.graph))
    weights = [tensor for tensor in constants(model) if _is_float(tensor)]
    casts = [(node.inputs[0], node.outputs[0]) for node in nodes if node.op == "Cast"]
    return PrecisionRecord(
        type=type_name,
        weight_coverage=_share((tensor.values.size, is_narrow(tensor)) for tensor in weights),
        node_coverage=narrow_share(nodes),
        casts=sum(all(map(_is_float, ends)) and sum(map(is_narrow, ends)) == 1 for ends in casts),
    )


def narrow_share(nodes: Iterable[gs.Node]) -> float:
    """Among those of `nodes` that compute with floating-point values."""
    working = (node.inputs + node.outputs for node in nodes if node.op != "Cast" and node.op not in BLIND_OPS)
    return _share((1, any(map(is_narrow, tensors))) for tensors in working if any(map(_is_float, tensors)))


def _is_float(tensor: gs.Tensor) -> bool:
    return is_fp32(tensor) or is_narrow(tensor)


def _share(counts: Iterable[tuple[int, bool]]) -> float:
    pairs = list(counts)
    return sum(count for count, narrow in pairs if narrow) / (sum(count for count, _ in pairs) or 1)
