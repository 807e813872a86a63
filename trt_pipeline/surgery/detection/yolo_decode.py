"""Finding the convolutions behind a detector's boxes and scores, and the decode between them.

Exporters spell a decode in many ways, so this goes by what it computes. Logits of zero put each box on its
cell with its anchor's size, which gives the strides and anchors. The decode so proposed is then compared with the
graph's on random logits. Only smooth operators may take part, and two smooth functions that agree at random
points agree everywhere: a Clip that the points happened to miss cannot slip through.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.flow import Flow, reads
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import TRIAL_SIZES, at_trial_size
from trt_pipeline.ops.nms.levels import MAX_ANCHORS, MAX_LEVELS, Decode, Levels
from trt_pipeline.oracle.rounding import MOVING_OPS
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.shapes import Array, Shape

_SMOOTH = MOVING_OPS | {"Add", "Conv", "Div", "MatMul", "Mul", "Neg", "Pow", "ReduceSum", "ScatterND", "Sigmoid"}
_SMOOTH |= {"Exp", "Softmax", "Sub"}


@dataclass(frozen=True)
class FoundDecode:
    decode: Decode
    logits: list[gs.Tensor]
    #: Whether the mask coefficients are the logits that follow the classes, unchanged.
    has_coefficients: bool


@dataclass(frozen=True)
class _Decoder:
    """The graph's own decode at one input size. Its outputs are corners, scores and perhaps coefficients."""

    session: Session
    shapes: dict[str, Shape]
    others: dict[str, Array]

    def run(self, spread: float) -> tuple[dict[str, Array], list[Array]]:
        rng = np.random.default_rng(0)
        logits = {name: spread * rng.standard_normal(shape, np.float32) for name, shape in self.shapes.items()}
        return logits, list(self.session.run(logits | self.others).values())


def find_decode(
    model: Model, corners: gs.Tensor, scores: gs.Tensor, coefficients: gs.Tensor | None
) -> FoundDecode | None:
    """The decode that gives `corners`, `[B,N,4]`, and `scores`, `[B,N,C]`, if it is one that `Decode` describes."""
    results = [tensor.name for tensor in (corners, scores, coefficients) if tensor is not None]
    if not (logits := _last_layers(model, [corners, scores])):
        return None
    is_dynamic = any(static_size(tensor, 2) is None or static_size(tensor, 3) is None for tensor in logits.values())
    try:
        decoders = [_decoder(model, list(logits), results, sizes) for sizes in TRIAL_SIZES[: 1 + is_dynamic]]
        if not all(decoders):
            return None
        first, *_ = usable = [decoder for decoder in decoders if decoder]
        at_zero, samples = first.run(0)[1], [decoder.run(3) for decoder in usable]
    except OracleError:  # the graph does not take these sizes
        return None
    for decode, names in _proposals(first.shapes, *at_zero[:2]):
        agreed = np.all([_agreement(model, decode, names, *sample) for sample in samples], axis=0)
        if agreed[:2].all():
            for name in names:
                batch, _, *sides = logits[name].shape or [None] * 4
                logits[name].shape = [batch, first.shapes[name][1], *sides]
            return FoundDecode(decode, [logits[name] for name in names], bool(agreed[2:].any()))
    return None


def _last_layers(model: Model, results: list[gs.Tensor]) -> dict[str, gs.Tensor]:
    """The outputs of the convolutions from which smooth FP32 arithmetic alone gives `results`, in graph order."""
    flow = Flow(model)
    data = flow.downstream(model.graph.inputs)

    def decodes(node: gs.Node) -> bool:
        # YOLOv8 takes the mean of a distribution with a Conv, which has one filter and no bias.
        is_layer = node.op == "Conv" and (len(node.inputs) > 2 or static_size(node.inputs[1], 0) != 1)
        is_smooth = node.op in _SMOOTH or (node.op == "Cast" and node.attrs["to"] == onnx.TensorProto.FLOAT)
        return node.outputs[0].name in data and is_smooth and not is_layer and not node.domain

    nodes = flow.upstream(results, decodes)
    made = {tensor.name for node in nodes for tensor in node.outputs}
    sources = ({tensor.name for node in nodes for tensor in reads(node)} & data) - made
    layers = {node.outputs[0].name: node.outputs[0] for node in flow.find("Conv") if node.outputs[0].name in sources}
    return layers if sources == layers.keys() and all(t.dtype == np.float32 for t in layers.values()) else {}


def _decoder(model: Model, logits: list[str], results: list[str], sizes: Sequence[int]) -> _Decoder | None:
    fixed = at_trial_size(model, sizes)
    facts, tensors = Facts(fixed), fixed.tensors()
    shapes = {
        name: tuple(size for size in facts[tensors[name]].shape or () if isinstance(size, int)) for name in logits
    }
    if any(len(shape) != 4 for shape in shapes.values()):
        return None
    for name, shape in shapes.items():
        tensors[name].dtype, tensors[name].shape = np.dtype(np.float32), list(shape)
    blanks = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in fixed.graph.inputs}
    return _Decoder(Session(fixed, results, inputs=logits, literal=True), shapes, blanks)


def _proposals(shapes: dict[str, Shape], corners: Array, scores: Array) -> Iterator[tuple[Decode, list[str]]]:
    """Each way to read the tensors as levels, with the numbers that the boxes at zero logits then give."""
    grids: dict[Shape, list[str]] = {}
    for name, shape in shapes.items():
        grids.setdefault(shape[2:], []).append(name)
    classes, widths = scores.shape[2], {tuple(shapes[name][1] for name in names) for names in grids.values()}
    count, spare = divmod(scores.shape[1], sum(map(math.prod, grids)))
    if spare or len(widths) != 1 or len(grids) > MAX_LEVELS or not 0 < count <= MAX_ANCHORS:
        return
    (channels,) = widths
    roles: list[tuple[int, ...]] = [
        (boxes, labels)
        for boxes, labels in permutations(range(len(channels)), 2)
        if count == 1 and channels[boxes] % 4 == 0 and channels[labels] == classes
    ]
    if len(channels) == 1 and channels[0] % count == 0 and channels[0] // count >= 5 + classes:
        roles = [(0,)]

    for finest_first in (True, False):
        order = sorted(grids, key=math.prod, reverse=finest_first)
        starts = np.cumsum([0, *np.repeat([math.prod(grid) for grid in order], count)])[:-1]
        low, high = np.split(corners[0, starts].astype(np.float64), 2, axis=1)
        decode = Decode(classes, _rounded((low + high)[::count, 0]))
        for role in roles:
            names = [grids[grid][position] for grid in order for position in role]
            yield (replace(decode, anchors=_rounded(high - low)) if len(role) == 1 else decode), names


def _rounded(values: Array) -> tuple[float, ...]:
    """Without the last digit of FP32, which the graph's own rounding has blurred."""
    return tuple(float(f"{value:.6g}") for value in values.flat)


def _agreement(
    model: Model, decode: Decode, names: list[str], logits: dict[str, Array], expected: list[Array]
) -> list[bool]:
    """For each of `expected`, whether the graph that would replace the decode gives it too."""
    inputs = [gs.Variable(name, np.dtype(np.float32), list(logits[name].shape)) for name in names]
    proposed = Model(gs.Graph(inputs=inputs, name="decode"), model.header)
    g = Builder(proposed, "decode")
    levels = Levels(g, decode, [*map(g.wrap, inputs)])
    predictions = levels.predictions()
    every = g.constant(np.indices(expected[0].shape[:2])[1], np.int64)
    rest = levels.rows_at(every)[..., 5 + decode.classes :]
    values = predictions.boxes_at(every, every), predictions.scores_at(every), rest
    proposed.graph.outputs = [value.tensor for value in values]
    found = Session(proposed, literal=True).run(logits).values()
    return [
        ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-5, atol=2e-6 * np.abs(theirs).max())
        for ours, theirs in zip(found, expected, strict=False)
    ]
