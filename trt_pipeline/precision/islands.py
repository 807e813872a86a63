"""Drawing the borders between FP32 and the narrow type, so that as few Casts as possible cross them.

Some nodes must be FP32 and some must be narrow. A tensor needs one Cast if the nodes that write and read it
disagree, so the best choice for all the other nodes is a minimum cut.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import onnx_graphsurgeon as gs
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from trt_pipeline.graph.model import Model, all_graphs, all_nodes
from trt_pipeline.oracle.rounding import MOVING_OPS
from trt_pipeline.precision.operators import is_fp32, operands, setting_inputs

_WIDE, _NARROW = 0, 1
#: A Cast is worth four nodes of arithmetic in FP32, so islands grow to save Casts but not without end.
_CAST, _ARITHMETIC, _MOVE, _UNCUTTABLE = 64, 16, 1, 1 << 20


def choose_narrow(
    model: Model, wide: Collection[str], narrow: Collection[str], narrow_ends: Collection[str]
) -> set[str]:
    """The names of all narrow nodes. `wide` wins over `narrow`, and `narrow_ends` are inputs and outputs."""
    vertices: dict[str, int] = {}
    edges: list[tuple[int, int, int]] = []
    touching: dict[str, set[int]] = defaultdict(set)
    count = 2
    for node in all_nodes(model.graph):
        if not (tensors := operands(node)):
            continue
        if node.name in wide or node.name in narrow:
            vertices[node.name] = _WIDE if node.name in wide else _NARROW
        else:
            vertices[node.name], count = count, count + 1
            cheap = node.op in MOVING_OPS or node.op == "Cast"
            edges.append((vertices[node.name], _NARROW, _MOVE if cheap else _ARITHMETIC))
        for tensor in tensors:
            if not isinstance(tensor, gs.Constant):
                touching[tensor.name].add(vertices[node.name])
        for tensor in setting_inputs(node):
            touching[tensor.name].add(_WIDE)
    for graph in all_graphs(model.graph):
        for tensor in filter(is_fp32, (*graph.inputs, *graph.outputs)):
            touching[tensor.name].add(_NARROW if tensor.name in narrow_ends else _WIDE)

    for members in touching.values():
        if len(members) > 1:
            # However many nodes share the tensor, all paths between them cross the one edge that is its Cast.
            entry, way_out, count = count, count + 1, count + 2
            edges.append((entry, way_out, _CAST))
            edges += [(member, entry, _UNCUTTABLE) for member in members]
            edges += [(way_out, member, _UNCUTTABLE) for member in members]
    wide_side = _source_side(edges, count)
    return {name for name, vertex in vertices.items() if vertex not in wide_side}


def _source_side(edges: list[tuple[int, int, int]], count: int) -> set[int]:
    starts, ends, capacities = np.array(edges, np.int32).reshape(-1, 3).T
    network = csr_array((capacities, (starts, ends)), shape=(count, count))
    unused = network - maximum_flow(network, _WIDE, _NARROW).flow
    unused.eliminate_zeros()
    return set(breadth_first_order(unused, _WIDE, return_predecessors=False).tolist())
