"""What TensorRT refuses to build, or would build as something else, found without importing it.

A run stops on whatever is listed here, so only certain faults belong. Those of TensorRT-RTX are compared with its
real builder by the tests. Those of classic TensorRT come from its parser's source and change log.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_graphsurgeon as gs

from trt_pipeline.graph.model import Model, all_graphs
from trt_pipeline.ops import DOMAIN
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.limits import attributes, classic, loops, operands, operators, types
from trt_pipeline.surgery.limits.limit import Limit, Target

_CHECKS = (*operators.CHECKS, *operands.CHECKS, *attributes.CHECKS, *types.CHECKS, *classic.CHECKS, *loops.CHECKS)


def refused_nodes(model: Model, backend: Backend) -> Iterator[tuple[gs.Graph, gs.Node, Limit]]:
    """Each node that `backend` cannot build, with the first limit that it meets. Shapes must be inferred."""
    target = Target.of(model, backend)
    functions = {(function.domain, function.name) for function in model.header.functions}
    for graph in all_graphs(model.graph):
        for node in graph.nodes:
            if node.domain != DOMAIN and (node.domain, node.op) not in functions:
                limit = next((limit for check in _CHECKS for limit in check(node, target)), None)
                if limit:
                    yield graph, node, limit
