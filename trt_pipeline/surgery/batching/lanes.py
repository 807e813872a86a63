"""The axes along which each operator works on every slice separately, so that a batch can lie along them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from trt_pipeline.graph.model import dependencies, subgraphs
from trt_pipeline.surgery.batching.probe import Probe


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
class Site:
    node: gs.Node
    probe: Probe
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


def lanes(site: Site) -> Iterator[Lane]:
    node = site.node
    if node.domain or subgraphs(node):
        return _opaque(site)
    # Convolutions, pools and their like have the batch first. The proof catches one that has not.
    return _RULES.get(node.op, lambda site: site.straight([0]))(site)


def _opaque(site: Site) -> Iterator[Lane]:
    """A guess, which only the proof can confirm."""
    batched = [tensor.name in site.probe.batched for tensor in operands(site.node)]
    for axis in range(site.output_rank):
        yield Lane(tuple(axis if flag else None for flag in batched), (axis,) * len(site.node.outputs))


def operands(node: gs.Node) -> list[gs.Tensor]:
    """The inputs by position, and then what the node's subgraphs capture."""
    return [*node.inputs, *dependencies(node)[sum(1 for tensor in node.inputs if tensor.name) :]]


def _aligned(site: Site, axis: int, position: int) -> int | None:
    """The axis of an input that broadcasting lines up with `axis` of the output."""
    own = axis - site.output_rank + site.rank(position)
    return own if own >= 0 else None


def _elementwise(site: Site) -> Iterator[Lane]:
    count = 1 if site.node.op == "Expand" else len(site.node.inputs)
    for axis in range(site.output_rank):
        yield Lane(tuple(_aligned(site, axis, position) for position in range(count)), (axis,), True)


def _along_axis(default: int, inputs: int = 1) -> Callable[[Site], Iterator[Lane]]:
    return lambda site: site.straight(site.others(site.axis(default)), inputs or len(site.node.inputs))


def _softmax(site: Site) -> Iterator[Lane]:
    return site.straight(site.others(site.axis(-1)) if site.opset >= 13 else range(site.axis(1)))


def _slice(site: Site) -> Iterator[Lane]:
    steps = site.probe.operand(site.node, 4) or []
    axes = site.probe.operand(site.node, 3) or range(len(steps))
    return site.straight(
        site.others(*(axis % site.rank() for axis, step in zip(axes, steps, strict=False) if step != 1))
    )


def _cumulative(site: Site) -> Iterator[Lane]:
    return site.straight(site.others(*(axis % site.rank() for axis in site.probe.operand(site.node, 1) or ())))


def removed_axes(site: Site) -> list[int]:
    """The axes that a reduction or a `Squeeze` works on."""
    node, shape = site.node, site.probe.shape(site.node.inputs[0])
    if node.op.startswith("Arg"):
        return [site.axis(0)]
    if named := site.probe.operand(node, 1, "axes"):
        return [axis % len(shape) for axis in named]
    if node.attrs.get("noop_with_empty_axes", 0):
        return []
    return [axis for axis, size in enumerate(shape) if size == 1 or node.op != "Squeeze"]


def _reduction(site: Site) -> Iterator[Lane]:
    for place, axis in enumerate(site.others(*removed_axes(site))):
        yield Lane((axis,), (axis if site.output_rank == site.rank() else place,))


def _unsqueeze(site: Site) -> Iterator[Lane]:
    added = {axis % site.output_rank for axis in site.probe.operand(site.node, 1, "axes") or ()}
    for axis, place in enumerate(place for place in range(site.output_rank) if place not in added):
        yield Lane((axis,), (place,))


def _one_hot(site: Site) -> Iterator[Lane]:
    added = site.node.attrs.get("axis", -1) % site.output_rank
    return (Lane((axis,), (axis + (axis >= added),)) for axis in range(site.rank()))


def _transpose(site: Site) -> Iterator[Lane]:
    order = site.node.attrs.get("perm") or range(site.rank())[::-1]
    return (Lane((axis,), (place,)) for place, axis in enumerate(order))


def _matmul(site: Site) -> Iterator[Lane]:
    left, right = site.rank(0), site.rank(1)
    stacked = max(left, right, 2) - 2
    for axis in range(stacked):
        own = (axis - stacked + rank - 2 for rank in (left, right))
        yield Lane(tuple(place if place >= 0 else None for place in own), (axis,), True)
    if left > 1:
        yield Lane((left - 2, None), (stacked,))
    if right > 1:
        yield Lane((None, right - 1), (site.output_rank - 1,))


def _gemm(site: Site) -> Iterator[Lane]:
    attrs, bias = site.node.attrs, len(site.node.inputs) > 2
    yield Lane((attrs.get("transA", 0), None, _aligned(site, 0, 2) if bias else None), (0,), True)
    yield Lane((None, 1 - attrs.get("transB", 0), _aligned(site, 1, 2) if bias else None), (1,), True)


def _einsum(site: Site) -> Iterator[Lane]:
    def labels(term: str, rank: int) -> list[str]:
        head, dots, tail = term.partition("...")
        hidden = range(rank - len(head) - len(tail), 0, -1) if dots else ()
        return [*head, *map(str, hidden), *tail]

    given, arrow, result = site.node.attrs["equation"].replace(" ", "").partition("->")
    if not arrow:
        result = "..." * ("..." in given) + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [labels(term, site.rank(position)) for position, term in enumerate(given.split(","))]
    for place, label in enumerate(labels(result, site.output_rank)):
        if all(term.count(label) < 2 for term in terms):
            yield Lane(tuple(term.index(label) if label in term else None for term in terms), (place,))


def _recurrent(site: Site) -> Iterator[Lane]:
    axis, first_output = (0, 0) if site.node.attrs.get("layout", 0) else (1, 2)
    yield Lane((axis, None, None, None, 0, axis, axis), (first_output, axis, axis))


def _attention(site: Site) -> Iterator[Lane]:
    mask = 0 if len(site.node.inputs) > 3 and site.rank(3) == 4 else None
    yield Lane((0, 0, 0, mask, 0, 0, 0), (0,) * len(site.node.outputs))


def _gather(site: Site) -> Iterator[Lane]:
    along, depth = site.axis(0), site.rank(1)
    for axis in site.others(along):
        yield Lane((axis,), (axis if axis < along else axis + depth - 1,))
    for axis in range(depth):
        yield Lane((None, axis), (along + axis,))
        yield Lane((along, axis), (along + axis,), coordinate=0)


def _gather_elements(site: Site) -> Iterator[Lane]:
    yield from site.straight(site.others(site.axis(0)), 2)
    yield Lane((None, site.axis(0)), (site.axis(0),))


def _gather_nd(site: Site) -> Iterator[Lane]:
    shared, (*listed, width) = site.node.attrs.get("batch_dims", 0), site.probe.shape(site.node.inputs[1])
    yield from site.straight(range(shared), 2)
    for axis in range(shared + width, site.rank()):
        yield Lane((axis,), (axis - shared - width + len(listed),))
    for axis in range(shared, len(listed)):
        yield Lane((None, axis), (axis,))
        yield from (Lane((shared + n, axis), (axis,), coordinate=n) for n in range(width))


def _scatter_nd(site: Site) -> Iterator[Lane]:
    *listed, width = site.probe.shape(site.node.inputs[1])
    for axis in range(width, site.rank()):
        yield Lane((axis, None, axis - width + len(listed)), (axis,))
    for axis in range(len(listed)):
        yield from (Lane((n, axis, axis), (n,), coordinate=n) for n in range(width))


_BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Expand Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor"""
# Those that change sizes are here too, since a lane must keep its size.
_ON_ANY_AXIS = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh
    DequantizeLinear Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish
    Neg Not Pad QuantizeLinear Reciprocal Relu Resize Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign
    Sqrt Swish Tan Tanh ThresholdedRelu Tile"""
_REDUCING = """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Squeeze"""
#: The size of what these give depends on values, so samples could not be told apart in it.
RAGGED = ("Compress", "ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique")

_RULES: dict[str, Callable[[Site], Iterator[Lane]]] = {
    **dict.fromkeys(_BROADCASTING.split(), _elementwise),
    **dict.fromkeys(_ON_ANY_AXIS.split(), lambda site: site.straight(site.others())),
    **dict.fromkeys(_REDUCING.split(), _reduction),
    **dict.fromkeys(RAGGED, lambda site: site.straight([])),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), lambda site: site.straight(range(site.axis(-1)))),
    **dict.fromkeys(("LpNormalization", "TopK"), _along_axis(-1)),
    "Attention": _attention,
    "Concat": _along_axis(0, inputs=0),
    "CumSum": _cumulative,
    "DeformConv": lambda site: iter([Lane((0, None, 0, None, 0), (0,))]),
    "Einsum": _einsum,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Gemm": _gemm,
    "GridSample": lambda site: site.straight([0], 2),
    "MatMul": _matmul,
    "OneHot": _one_hot,
    "RotaryEmbedding": lambda site: iter([Lane((0, None, None, 0) if len(site.node.inputs) > 3 else (0, 0, 0), (0,))]),
    "ScatterElements": _along_axis(0, inputs=3),
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Split": _along_axis(0),
    "Transpose": _transpose,
    "Trilu": lambda site: site.straight(range(site.rank() - 2)),
    "Unsqueeze": _unsqueeze,
}
