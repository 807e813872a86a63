"""Tensors with a row for each true element of a mask, and the same computation on all rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.lookups import is_random, producer
from trt_pipeline.graph.model import subgraphs
from trt_pipeline.graph.operators import POINTWISE
from trt_pipeline.graph.small_values import RESHAPES
from trt_pipeline.graph.walk import ancestors, reachable
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Site

#: These treat the first axis of their first operand as a batch.
_BATCHED = ("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul", "MaxPool")
#: These work along one axis, which by default is this.
_ALONG = {"Concat": 0, "Gather": 0, "LayerNormalization": -1, "LogSoftmax": -1, "LpNormalization": -1, "Softmax": -1}


@dataclass(frozen=True)
class MaskedRows:
    mask: Value
    #: A row for every element of the mask, whether it is true or not.
    rows: Value


def mask_behind(site: Site, indices: gs.Tensor) -> Value | None:
    """The mask, if `indices` lists the positions of its true elements, one to a row."""
    path, node = [], producer(indices)
    while node is not None and node.op in ("Transpose", *RESHAPES):
        path.append(node)
        node = producer(node.inputs[0])
    if node is None or node.op != "NonZero":
        return None
    mask = site.g.wrap(node.inputs[0])
    transposed = [(step.op, step.attrs.get("perm", [1, 0])) for step in path] == [("Transpose", [1, 0])]
    return mask.astype(np.bool_) if transposed or site.rank(mask) == 1 else None


def select(site: Site, tensor: gs.Tensor) -> MaskedRows | None:
    """`None` if the tensor does not come from a selection. It declines one whose rows were mixed or counted."""
    upstream, selections = _since_selection(site, tensor)
    for node in upstream:
        given = [selections[source.name] for source in node.inputs if source.name in selections]
        if not given:
            continue
        if not all(same_values(site, other.mask, given[0].mask) for other in given):
            raise Declined(f'node "{node.name}" joins rows that different masks selected')
        inputs = [
            selections[source.name].rows if source.name in selections else site.g.wrap(source) if source.name else None
            for source in node.inputs
        ]
        if not _keeps_rows_apart(site, node, inputs, [source.name in selections for source in node.inputs]):
            raise Declined(f'node "{node.name}" ({node.op}) does not treat each selected row by itself')
        results = site.g.node(node.op, inputs, [result.dtype for result in node.outputs], **node.attrs)
        selections |= {old.name: MaskedRows(given[0].mask, new) for old, new in zip(node.outputs, results, strict=True)}
    return selections.get(tensor.name)


def same_values(site: Site, one: Value, other: Value) -> bool:
    """Whether they are computed in the same way. An exporter repeats `x > 0` for each time that it was written."""

    def sources(pair: tuple[gs.Tensor, gs.Tensor]) -> Iterable[tuple[gs.Tensor, gs.Tensor]]:
        first, second = map(producer, pair)
        if first is None or second is None or first is second:
            return ()
        return zip(first.inputs, second.inputs, strict=True)

    pairs = reachable([(one.tensor, other.tensor)], sources, key=lambda pair: (pair[0].name, pair[1].name))
    return all(left.name == right.name or _made_alike(left, right) for left, right in pairs)


def _made_alike(left: gs.Tensor, right: gs.Tensor) -> bool:
    if isinstance(left, gs.Constant) and isinstance(right, gs.Constant):
        return np.array_equal(left.values, right.values)
    first, second = producer(left), producer(right)
    if first is None or second is None or is_random(first) or len(first.outputs) > 1:
        return False
    return (first.op, first.attrs, len(first.inputs)) == (second.op, second.attrs, len(second.inputs))


def _since_selection(site: Site, tensor: gs.Tensor) -> tuple[list[gs.Node], dict[str, MaskedRows]]:
    """The nodes that compute `tensor`, in order, as far back as the selections that they start from."""
    starts: dict[str, MaskedRows] = {}
    nodes: set[int] = set()
    for node in ancestors([tensor], lambda node: id(node) in nodes):
        if selection := _start(site, node):
            starts[node.outputs[0].name] = selection
        elif not (node.op == "ScatterND" and mask_behind(site, node.inputs[1])):  # which has a fixed shape again
            nodes.add(id(node))
    return [node for node in site.g.graph.nodes if id(node) in nodes], starts


def _start(site: Site, node: gs.Node) -> MaskedRows | None:
    g, mask = site.g, None
    if node.op == "Compress" and node.attrs.get("axis") in (0, None):
        mask = g.wrap(node.inputs[1])
    elif (node.op == "GatherND" and not node.attrs.get("batch_dims", 0)) or (
        node.op == "Gather" and not node.attrs.get("axis", 0) and len(node.inputs[1].shape or ()) == 1
    ):
        mask = mask_behind(site, node.inputs[1])
    if mask is None:
        return None
    x = g.wrap(node.inputs[0])
    x = g.reshape(x, [-1]) if node.op == "Compress" and "axis" not in node.attrs else x
    depth, shape = site.rank(mask), site.shape(x)
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(site.shape(mask), shape, strict=False)):
        raise Declined("its mask is smaller than the tensor that it selects from")
    rows = g.reshape(
        x,
        [-1, *(size if isinstance(size, int) else g.size(x, axis) for axis, size in enumerate(shape) if axis >= depth)],
    )
    # Rows that were not selected are 1, so that a logarithm or a division stays finite.
    return MaskedRows(mask, g.where(g.reshape(mask, [-1] + [1] * (len(shape) - depth)), rows, 1))


def _keeps_rows_apart(site: Site, node: gs.Node, inputs: list[Value | None], selected: list[bool]) -> bool:
    if node.domain or subgraphs(node):
        return False
    ranks = [site.rank(x) for x, is_rows in zip(inputs, selected, strict=True) if x and is_rows]
    rank = ranks[0]
    if node.op in POINTWISE:
        others = [site.shape(x) for x, is_rows in zip(inputs, selected, strict=True) if x and not is_rows]
        return len(set(ranks)) == 1 and all(
            len(shape) < rank or shape[: len(shape) - rank + 1] == (1,) for shape in others
        )
    if not selected[0] or (not all(selected) if node.op == "Concat" else any(selected[1:])):
        return False
    if node.op in _BATCHED:
        weights = inputs[1] if node.op == "MatMul" else None
        return rank > 1 and not node.attrs.get("transA", 0) and not (weights and site.rank(weights) > 2)
    if node.op in _ALONG:
        return bool(node.attrs.get("axis", _ALONG[node.op]) % rank)
    if node.op.startswith("Reduce") or node.op in ("Squeeze", "Unsqueeze"):
        axes = site.facts.axes(node) or [0]
        return all(axis % (rank + len(axes) if node.op == "Unsqueeze" else rank) for axis in axes)
    if node.op == "Slice" and len(inputs) > 3 and inputs[3] and (axes_given := site.known(inputs[3])) is not None:
        return bool((axes_given % rank).all())
    return False
