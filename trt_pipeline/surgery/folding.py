"""Computing ahead of time what does not depend on the inputs' values."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import constant_value, is_random, producer
from trt_pipeline.graph.model import Model, subgraphs
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.surgery import Rewrite
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.editing import Sizes, fixed_shape, rewire

#: Folding reads and makes nothing larger, so that neither the model nor this process grows.
MAX_ELEMENTS = 1 << 18

#: TensorRT reads the precision of a layer from these, so they are neither folded nor merged.
_QUANTISING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


def is_pure(node: gs.Node) -> bool:
    """Whether it is a standard operator that may be replaced by its result."""
    return not (node.domain or subgraphs(node) or is_random(node) or node.op in _QUANTISING)


def shape_window(node: gs.Node) -> slice:
    """The axes that a `Shape` node reports."""
    return slice(node.attrs.get("start", 0), node.attrs.get("end"))


def fold_shapes(model: Model, graph: gs.Graph) -> Iterator[Rewrite]:
    """Replace the sizes of fixed axes with constants, even where other axes are dynamic."""
    for node in list(graph.nodes):
        sizes = sizes_read(node)
        known = sizes is not None and all(isinstance(size, int) for size in np.ravel(sizes).tolist())
        if known and _substitute(model, node.outputs[0], np.array(sizes, np.int64)):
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
    if not wanted:
        return
    try:
        values = Session(Model(gs.Graph(nodes, [], wanted), model.header), threads=1).run({})
    except OracleError:
        return  # a branch that never runs may hold what cannot be computed, and unfolded is still right
    for tensor in wanted:
        if values[tensor.name].size <= MAX_ELEMENTS and _substitute(model, tensor, values[tensor.name]):
            yield Rewrite(node=tensor.inputs[0].name, description="folded it into a constant")


def sizes_read(node: gs.Node) -> Array | None:
    """What a `Shape` or `Size` node gives, or a `Gather` or `Slice` of a shape: ints, names and `None`s."""
    if node.domain:
        return None
    if node.op == "Size" and (shape := fixed_shape(node.inputs[0])) is not None:
        return np.array(math.prod(shape), object)
    if node.op == "Shape" and node.inputs[0].shape is not None:
        sizes: Sizes = list(node.inputs[0].shape)
        return np.array(sizes[shape_window(node)], object)
    if node.op not in ("Gather", "Slice") or (source := producer(node.inputs[0])) is None:
        return None
    whole = sizes_read(source) if source.op == "Shape" else None
    operands = [value for tensor in node.inputs[1:] if (value := constant_value(tensor)) is not None]
    if whole is None or not operands or len(operands) != len(node.inputs) - 1:
        return None
    if node.op == "Gather":
        in_range = ((operands[0] >= -len(whole)) & (operands[0] < len(whole))).all()
        return np.array(whole[operands[0]], object) if in_range else None
    forwards = len(operands) < 4 or operands[3].item() == 1
    return whole[operands[0].item() : operands[1].item()] if forwards else None


def _fits(tensor: gs.Tensor) -> bool:
    plain = tensor.dtype is not None and np.dtype(tensor.dtype).kind in "biuf"
    return plain and math.prod(fixed_shape(tensor) or ()) <= MAX_ELEMENTS


def _substitute(model: Model, tensor: gs.Tensor, values: Array) -> bool:
    """Give the tensor's consumers a constant, and say whether it had any. An output keeps its node."""
    if not tensor.outputs:
        return False
    rewire(tensor, gs.Constant(model.fresh_name(f"{tensor.name}/folded"), values))
    return True
