"""Computing ahead of time what does not depend on the inputs' values."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import is_random, producer
from trt_pipeline.graph.model import Model, subgraphs
from trt_pipeline.oracle.constants import evaluate
from trt_pipeline.oracle.rounding import QUANTISING_OPS
from trt_pipeline.records.surgery import Rewrite
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.editing import fixed_shape, rewire

#: Folding reads and makes nothing larger, so that neither the model nor this process grows.
MAX_ELEMENTS = 1 << 18


def is_pure(node: gs.Node) -> bool:
    """Whether it is a standard operator that may be replaced by its result."""
    # TensorRT reads the precision of a layer from Q/DQ nodes, so they are neither folded nor merged.
    return not (node.domain or subgraphs(node) or is_random(node) or node.op in QUANTISING_OPS)


def fold_shapes(model: Model, graph: gs.Graph) -> Iterator[Rewrite]:
    """Replace the sizes of fixed axes with constants, even where other axes are dynamic."""
    if not (readers := list(filter(_reads_sizes, graph.nodes))):
        return
    facts = Facts(model)
    for node in readers:
        if (sizes := facts.constant(node.outputs[0])) is not None and _substitute(model, node.outputs[0], sizes):
            yield Rewrite(node=node.name, description="folded a fixed size")


def fold_constants(model: Model, graph: gs.Graph) -> Iterator[Rewrite]:
    """Replace the nodes that read only constants with what the oracle computes for them."""
    known: set[int] = set()
    nodes = []
    for node in graph.nodes:
        given = (id(t) in known or (isinstance(t, gs.Constant) and _fits(t)) for t in node.inputs if t.name)
        if is_pure(node) and all(given) and all(_fits(tensor) for tensor in node.outputs if tensor.name):
            nodes.append(node)
            known.update(id(tensor) for tensor in node.outputs)
    wanted = [tensor for node in nodes for tensor in node.outputs if tensor.name and tensor.outputs]
    # A branch that never runs may hold what cannot be computed, and unfolded is still right.
    values = evaluate(nodes, {}, wanted, model) if wanted else {}
    for tensor in wanted:
        if values and values[tensor.name].size <= MAX_ELEMENTS and _substitute(model, tensor, values[tensor.name]):
            yield Rewrite(node=tensor.inputs[0].name, description="folded it into a constant")


def _reads_sizes(node: gs.Node) -> bool:
    source = producer(node.inputs[0]) if node.op in ("Gather", "Slice") else node
    return source is not None and source.op in ("Shape", "Size") and not node.domain


def _fits(tensor: gs.Tensor) -> bool:
    plain = tensor.dtype is not None and np.dtype(tensor.dtype).kind in "biuf"
    return plain and math.prod(fixed_shape(tensor) or ()) <= MAX_ELEMENTS


def _substitute(model: Model, tensor: gs.Tensor, values: Array) -> bool:
    """Give the tensor's consumers a constant, and say whether it had any. An output keeps its node."""
    if not tensor.outputs:
        return False
    rewire(tensor, gs.Constant(model.fresh_name(f"{tensor.name}/folded"), values))
    return True
