"""The axes along which each operator works on every slice separately, so that a batch can lie along them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from trt_pipeline.graph.model import dependencies, subgraphs
from trt_pipeline.graph.operators import BROADCASTING_OPS, RECURRENT_OPS, REDUCE_OPS, UNARY_OPS
from trt_pipeline.graph.shape_rules import einsum_labels
from trt_pipeline.surgery.batching.probe import Trace


@dataclass(frozen=True)
class Lane:
    """One axis of each input and output. An input without one, or past the end, is shared by all samples."""

    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    #: Whether an input of size 1 stands for all slices.
    broadcasts: bool = False
    #: Set when input 1 holds positions along input 0's lane, which must then point into their own sample.
    #: It says which of each position's coordinates that is.
    coordinate: int | None = None


@dataclass(frozen=True)
class ProbedNode:
    node: gs.Node
    probe: Trace
    opset: int

    def rank(self, position: int = 0) -> int:
        return len(self.probe.shape(self.node.inputs[position]))

    @property
    def output_rank(self) -> int:
        return len(self.probe.shape(self.node.outputs[0]))

    def axis(self, default: int) -> int:
        return int(self.node.attrs.get("axis", default)) % max(self.rank(), 1)

    def straight(self, axes: Sequence[int], inputs: int = 1) -> Iterator[Lane]:
        """Lanes on the same axis of the first `inputs` inputs and of every output."""
        return (Lane((axis,) * inputs, (axis,) * len(self.node.outputs)) for axis in axes)

    def others(self, *excluded: int) -> list[int]:
        return [axis for axis in range(self.rank()) if axis not in excluded]


def lanes(probed: ProbedNode) -> Iterator[Lane]:
    node = probed.node
    if node.domain or subgraphs(node):
        return _opaque(probed)
    # Convolutions, pools and their like have the batch first. The proof catches one that has not.
    return _RULES.get(node.op, lambda probed: probed.straight([0]))(probed)


def _opaque(probed: ProbedNode) -> Iterator[Lane]:
    """A guess, which only the proof can confirm."""
    batched = [tensor.name in probed.probe.batched for tensor in operands(probed.node)]
    for axis in range(probed.output_rank):
        yield Lane(tuple(axis if flag else None for flag in batched), (axis,) * len(probed.node.outputs))


def operands(node: gs.Node) -> list[gs.Tensor]:
    """The inputs by position, and then what the node's subgraphs capture."""
    return [*node.inputs, *dependencies(node)[sum(1 for tensor in node.inputs if tensor.name) :]]


def _aligned(probed: ProbedNode, axis: int, position: int) -> int | None:
    """The axis of an input that broadcasting lines up with `axis` of the output."""
    own = axis - probed.output_rank + probed.rank(position)
    return own if own >= 0 else None


def _elementwise(probed: ProbedNode) -> Iterator[Lane]:
    count = 1 if probed.node.op == "Expand" else len(probed.node.inputs)
    for axis in range(probed.output_rank):
        yield Lane(tuple(_aligned(probed, axis, position) for position in range(count)), (axis,), True)


def _along_axis(default: int, inputs: int = 1) -> Callable[[ProbedNode], Iterator[Lane]]:
    return lambda probed: probed.straight(probed.others(probed.axis(default)), inputs or len(probed.node.inputs))


def _softmax(probed: ProbedNode) -> Iterator[Lane]:
    return probed.straight(probed.others(probed.axis(-1)) if probed.opset >= 13 else range(probed.axis(1)))


def _slice(probed: ProbedNode) -> Iterator[Lane]:
    steps = probed.probe.operand(probed.node, 4) or []
    axes = probed.probe.operand(probed.node, 3) or range(len(steps))
    return probed.straight(
        probed.others(*(axis % probed.rank() for axis, step in zip(axes, steps, strict=False) if step != 1))
    )


def _cumulative(probed: ProbedNode) -> Iterator[Lane]:
    return probed.straight(
        probed.others(*(axis % probed.rank() for axis in probed.probe.operand(probed.node, 1) or ()))
    )


def removed_axes(probed: ProbedNode) -> list[int]:
    """The axes that a reduction or a `Squeeze` works on."""
    node, shape = probed.node, probed.probe.shape(probed.node.inputs[0])
    if node.op.startswith("Arg"):
        return [probed.axis(0)]
    if named := probed.probe.operand(node, 1, "axes"):
        return [axis % len(shape) for axis in named]
    if node.attrs.get("noop_with_empty_axes", 0):
        return []
    return [axis for axis, size in enumerate(shape) if size == 1 or node.op != "Squeeze"]


def _reduction(probed: ProbedNode) -> Iterator[Lane]:
    for place, axis in enumerate(probed.others(*removed_axes(probed))):
        yield Lane((axis,), (axis if probed.output_rank == probed.rank() else place,))


def _unsqueeze(probed: ProbedNode) -> Iterator[Lane]:
    added = {axis % probed.output_rank for axis in probed.probe.operand(probed.node, 1, "axes") or ()}
    for axis, place in enumerate(place for place in range(probed.output_rank) if place not in added):
        yield Lane((axis,), (place,))


def _one_hot(probed: ProbedNode) -> Iterator[Lane]:
    added = probed.node.attrs.get("axis", -1) % probed.output_rank
    return (Lane((axis,), (axis if axis < added else axis + 1,)) for axis in range(probed.rank()))


def _transpose(probed: ProbedNode) -> Iterator[Lane]:
    order = probed.node.attrs.get("perm") or range(probed.rank())[::-1]
    return (Lane((axis,), (place,)) for place, axis in enumerate(order))


def _matmul(probed: ProbedNode) -> Iterator[Lane]:
    left, right = probed.rank(0), probed.rank(1)
    stacked = max(left, right, 2) - 2
    for axis in range(stacked):
        own = (axis - stacked + rank - 2 for rank in (left, right))
        yield Lane(tuple(place if place >= 0 else None for place in own), (axis,), True)
    if left > 1:
        yield Lane((left - 2, None), (stacked,))
    if right > 1:
        yield Lane((None, right - 1), (probed.output_rank - 1,))


def _gemm(probed: ProbedNode) -> Iterator[Lane]:
    attrs, bias = probed.node.attrs, len(probed.node.inputs) > 2
    yield Lane((attrs.get("transA", 0), None, _aligned(probed, 0, 2) if bias else None), (0,), True)
    yield Lane((None, 1 - attrs.get("transB", 0), _aligned(probed, 1, 2) if bias else None), (1,), True)


def _einsum(probed: ProbedNode) -> Iterator[Lane]:
    *terms, result = einsum_labels(probed.node, [*map(probed.rank, range(len(probed.node.inputs)))]) or [""]
    for place, label in enumerate(result):
        if all(term.count(label) < 2 for term in terms):
            yield Lane(tuple(term.index(label) if label in term else None for term in terms), (place,))


def _recurrent(probed: ProbedNode) -> Iterator[Lane]:
    axis, first_output = (0, 0) if probed.node.attrs.get("layout", 0) else (1, 2)
    yield Lane((axis, None, None, None, 0, axis, axis), (first_output, axis, axis))


def _attention(probed: ProbedNode) -> Iterator[Lane]:
    mask = 0 if len(probed.node.inputs) > 3 and probed.rank(3) == 4 else None
    yield Lane((0, 0, 0, mask, 0, 0, 0), (0,) * len(probed.node.outputs))


def _gather(probed: ProbedNode) -> Iterator[Lane]:
    along, depth = probed.axis(0), probed.rank(1)
    for axis in probed.others(along):
        yield Lane((axis,), (axis if axis < along else axis + depth - 1,))
    for axis in range(depth):
        yield Lane((None, axis), (along + axis,))
        yield Lane((along, axis), (along + axis,), coordinate=0)


def _gather_elements(probed: ProbedNode) -> Iterator[Lane]:
    yield from probed.straight(probed.others(probed.axis(0)), 2)
    yield Lane((None, probed.axis(0)), (probed.axis(0),))


def _gather_nd(probed: ProbedNode) -> Iterator[Lane]:
    shared, (*listed, width) = probed.node.attrs.get("batch_dims", 0), probed.probe.shape(probed.node.inputs[1])
    yield from probed.straight(range(shared), 2)
    for axis in range(shared + width, probed.rank()):
        yield Lane((axis,), (axis - shared - width + len(listed),))
    for axis in range(shared, len(listed)):
        yield Lane((None, axis), (axis,))
        yield from (Lane((shared + n, axis), (axis,), coordinate=n) for n in range(width))


def _scatter_nd(probed: ProbedNode) -> Iterator[Lane]:
    *listed, width = probed.probe.shape(probed.node.inputs[1])
    for axis in range(width, probed.rank()):
        yield Lane((axis, None, axis - width + len(listed)), (axis,))
    for axis in range(len(listed)):
        yield from (Lane((n, axis, axis), (n,), coordinate=n) for n in range(width))


# Those that change sizes are here too, since a lane must keep its size.
_ON_ANY_AXIS = UNARY_OPS | {"CastLike", "DequantizeLinear", "Dropout", "Pad", "QuantizeLinear", "Resize", "Tile"}
#: The size of what these give depends on values, so samples could not be told apart in it.
RAGGED = ("Compress", "ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique")

_RULES: dict[str, Callable[[ProbedNode], Iterator[Lane]]] = {
    **dict.fromkeys(BROADCASTING_OPS | {"Expand"}, _elementwise),
    **dict.fromkeys(_ON_ANY_AXIS, lambda probed: probed.straight(probed.others())),
    **dict.fromkeys(REDUCE_OPS | {"ArgMax", "ArgMin", "Squeeze"}, _reduction),
    **dict.fromkeys(RAGGED, lambda probed: probed.straight([])),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(RECURRENT_OPS, _recurrent),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), lambda probed: probed.straight(range(probed.axis(-1)))),
    **dict.fromkeys(("LpNormalization", "TopK"), _along_axis(-1)),
    "Attention": _attention,
    "Concat": _along_axis(0, inputs=0),
    "CumSum": _cumulative,
    "DeformConv": lambda probed: iter([Lane((0, None, 0, None, 0), (0,))]),
    "Einsum": _einsum,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Gemm": _gemm,
    "GridSample": lambda probed: probed.straight([0], 2),
    "MatMul": _matmul,
    "OneHot": _one_hot,
    "RotaryEmbedding": lambda probed: iter(
        [Lane((0, None, None, 0) if len(probed.node.inputs) > 3 else (0, 0, 0), (0,))]
    ),
    "ScatterElements": _along_axis(0, inputs=3),
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Split": _along_axis(0),
    "Transpose": _transpose,
    "Trilu": lambda probed: probed.straight(range(probed.rank() - 2)),
    "Unsqueeze": _unsqueeze,
}
