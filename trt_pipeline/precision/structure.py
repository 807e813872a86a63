"""Nodes that stay FP32 for the part they play in the graph, whatever the samples show."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import BLIND_OPS, Flow, reads
from trt_pipeline.graph.lookups import constant_value, is_square, operand
from trt_pipeline.graph.operators import LENGTHS_POSITION, RECURRENT_OPS
from trt_pipeline.ops.batched_nms import takes_logits
from trt_pipeline.oracle.rounding import MOVING_OPS
from trt_pipeline.precision.operators import ATTENTION_OPS, LAYER_OPS, NMS_OPS, is_fp32, setting_inputs, unpacks_weights

#: A node that stays FP32, and why.
Pin = tuple[gs.Node, str]

#: This many weights show whether they were trained, without reading them all.
_WEIGHTS_TO_READ = 256
_SUMS = ("ReduceMean", "ReduceSum", "GlobalAveragePool")


class Roles:
    """Which tensors are weights, and which carry the model's data rather than sizes and positions."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        inputs = flow.model.graph.inputs
        self._varying = flow.downstream([*inputs, *(node.outputs[0] for node in flow.find(*BLIND_OPS))])
        # Bytes are pixels. Wider integers are tokens or positions, and become data only through a layer.
        signals = [t for t in inputs if t.dtype is None or np.dtype(t.dtype).name not in ("bool", "int32", "int64")]
        self.data = flow.downstream([*signals, *(node.outputs[0] for node in flow.nodes if _is_table(node))])
        self.data |= flow.downstream(node.outputs[0] for node in flow.nodes if self._mixes_by_matrix(node))

    def is_weight(self, tensor: gs.Tensor) -> bool:
        """Whether `tensor` is a constant, or is computed from constants alone."""
        return tensor.name not in self._varying

    def is_learned(self, node: gs.Node) -> bool:
        if node.op in ATTENTION_OPS or node.op not in LAYER_OPS:
            return node.op in ATTENTION_OPS
        weights = [tensor for tensor in reads(node)[:2] if self.is_weight(tensor)]
        sources = weights + [tensor for step in self.flow.upstream(weights) for tensor in reads(step)]
        return any(isinstance(tensor, gs.Constant) and _looks_trained(tensor) for tensor in sources)

    def weight_count(self, node: gs.Node) -> int:
        """How many weights a layer multiplies by, and 0 for any other node."""
        weights = [tensor for tensor in node.inputs if node.op in LAYER_OPS and tensor.name and self.is_weight(tensor)]
        return sum(math.prod(size for size in tensor.shape or () if isinstance(size, int)) for tensor in weights)

    def back_to_layers(self, tensors: Sequence[gs.Tensor]) -> list[gs.Node]:
        """The arithmetic between the last learned layers and `tensors`."""
        return self.flow.upstream(tensors, lambda node: not self.is_learned(node))

    def _mixes_by_matrix(self, node: gs.Node) -> bool:
        # A rotary embedding multiplies positions by a mere vector of frequencies.
        return node.op in LAYER_OPS and any(self.is_weight(t) and _is_matrix(t) for t in reads(node))


def promised_pins(roles: Roles, exact_outputs: Sequence[str]) -> Iterator[Pin]:
    """What the graph's contracts rule out, so that forcing an operator type does not reach it either."""
    flow = roles.flow
    exact = [tensor for tensor in flow.model.graph.outputs if tensor.name in exact_outputs]
    exact += [tensor for node in flow.find(*NMS_OPS) for tensor in reads(node)]
    decoding = roles.back_to_layers(exact)
    # The boxes that NMS chose are gathered after it.
    chosen = flow.downstream(
        (tensor for node in flow.find(*NMS_OPS) for tensor in node.outputs), lambda n: not roles.is_learned(n)
    )
    gathered = [tensor for tensor in flow.model.graph.outputs if tensor.name in chosen]
    decoding += flow.upstream(gathered, lambda node: not (roles.is_learned(node) or _makes_masks(roles, node)))
    selecting = selecting_nodes(roles, exact_outputs)
    yield from ((node, "it decodes or selects boxes") for node in decoding if node.name not in selecting)
    yield from _quantised(roles)
    for node in flow.find(*RECURRENT_OPS):
        if operand(node, LENGTHS_POSITION) is not None:
            yield node, "TensorRT parses a recurrent layer that takes lengths only in FP32"


def selecting_nodes(roles: Roles, exact_outputs: Sequence[str]) -> dict[str, set[str]]:
    """The first steps of a decode, where they only pick among some layers' values, each with those layers.

    They lose nothing in the layers' type. Widening after them spares the engine an FP32 copy of the whole head.
    """
    flow = roles.flow
    exact = [tensor for tensor in flow.model.graph.outputs if tensor.name in exact_outputs]
    decoding = {node.name for node in roles.back_to_layers(exact)}
    layers = {node.outputs[0].name: {node.name} for node in flow.find("Conv") if roles.is_learned(node)}
    for node in flow.nodes:
        values = [tensor.name for tensor in reads(node) if is_fp32(tensor)]
        picks = node.op in MOVING_OPS or node.op == "ReduceMax" or takes_logits(node)
        if picks and values and all(name in layers for name in values):
            results = node.outputs[:1] if takes_logits(node) else node.outputs  # the plugin's boxes are decoded
            layers.update((tensor.name, set().union(*(layers[name] for name in values))) for tensor in results)
    ends = [node for node in flow.find("ReduceMax", "GatherElements", "GatherND") if node.name in decoding]
    ends += filter(takes_logits, flow.nodes)
    picked = {layer for end in ends for layer in layers.get(end.outputs[0].name, ())}
    steps = (node for node in flow.nodes if node.op != "Conv" and (node.name in decoding or takes_logits(node)))
    sources = {node.name: layers.get(node.outputs[0].name) for node in steps}
    return {name: found for name, found in sources.items() if found and found <= picked}


def structural_pins(roles: Roles) -> Iterator[Pin]:
    yield from _norm_statistics(roles)
    yield from _index_arithmetic(roles)
    for node in roles.flow.find("CumSum"):
        yield node, "a running sum loses its small terms, and grows with the input's length"


def _makes_masks(roles: Roles, node: gs.Node) -> bool:
    """Coefficients times prototypes, which is a layer like any other."""
    return node.op == "MatMul" and not any(map(roles.is_weight, node.inputs))


def _quantised(roles: Roles) -> Iterator[Pin]:
    """A Cast between a Q/DQ node and its layer would stop TensorRT from fusing them."""
    flow = roles.flow
    sources = (node.outputs[0] for node in flow.find("DequantizeLinear") if not unpacks_weights(node))
    restored = flow.downstream(sources, lambda node: node.op in MOVING_OPS)
    layers = [node for name in restored for node in flow.readers[name]]
    after = flow.downstream((t for node in layers for t in node.outputs), lambda n: n.op not in LAYER_OPS)
    epilogues = flow.upstream(
        (tensor for node in flow.find("QuantizeLinear") for tensor in node.inputs),
        lambda node: node.op not in LAYER_OPS and (node.outputs[0].name in after or roles.is_weight(node.outputs[0])),
    )
    for node in (*layers, *epilogues):
        yield node, "it belongs to a quantised layer"


def _norm_statistics(roles: Roles) -> Iterator[Pin]:
    """Every spelling of a norm sums squares, works on that sum, and at last combines it with the data."""
    flow = roles.flow
    sums = flow.find("ReduceL2", "ReduceSumSquare")
    squares = []
    for node in flow.find(*_SUMS):
        square = flow.writer.get(node.inputs[0].name)
        if square is not None and is_square(square):
            sums.append(node)
            squares.append(square)
    for square in squares:
        # The mean is taken before the subtraction or, in the form E[x^2] - E[x]^2, beside the square.
        centring = flow.writer.get(square.inputs[0].name)
        sources = [square.inputs[0], *(centring.inputs[:1] if centring is not None and centring.op == "Sub" else [])]
        sums += [mean for source in sources for mean in flow.readers[source.name] if mean.op in _SUMS]

    statistics = {node.outputs[0].name for node in sums}
    # TensorRT spells these out itself, in the type of their input.
    members = [*squares, *sums, *flow.find("LRN", "LpNormalization", "MeanVarianceNormalization")]
    for node in flow.nodes:
        if node.op not in LAYER_OPS and any(tensor.name in statistics for tensor in reads(node)):
            members.append(node)
            if all(tensor.name in statistics or tensor.name not in roles.data for tensor in reads(node)):
                statistics.update(tensor.name for tensor in node.outputs)
    for node in members:
        yield node, "it computes or applies a norm's statistics"


def _index_arithmetic(roles: Roles) -> Iterator[Pin]:
    """FP16 counts exactly only to 2048 and BF16 to 256, and the samples need not go that far."""
    flow = roles.flow
    counted = [node.outputs[0] for node in flow.find("CumSum", "Range") if node.outputs[0].name not in roles.data]
    counted += [node.outputs[0] for node in flow.find("Cast", "CastLike") if _is_integer(node.inputs[0])]

    def counts_on(node: gs.Node) -> bool:
        return is_fp32(node.outputs[0]) and node.outputs[0].name not in roles.data

    for name in flow.downstream(filter(is_fp32, counted), counts_on) - roles.data:
        yield flow.writer[name], "it computes with sizes or positions"

    indices = [node.inputs[0] for node in flow.find("Cast") if _is_integer(node.outputs[0])]
    indices += [node.outputs[0] for node in flow.find("Ceil", "Floor", "Mod", "Range", "Round")]
    indices += [tensor for node in flow.nodes for tensor in setting_inputs(node)]

    def leads_there(node: gs.Node) -> bool:
        return not roles.is_learned(node) and any(map(is_fp32, node.outputs))

    for node in flow.upstream(filter(is_fp32, indices), leads_there):
        yield node, "its result becomes a size, a scale or a whole number"


def _is_integer(tensor: gs.Tensor) -> bool:
    return tensor.dtype is not None and np.dtype(tensor.dtype).kind in "iu" and np.dtype(tensor.dtype).itemsize > 1


def _is_matrix(tensor: gs.Tensor) -> bool:
    return tensor.shape is None or sum(size != 1 for size in tensor.shape) > 1


def _is_table(node: gs.Node) -> bool:
    """An embedding lookup."""
    if node.op != "Gather" or not is_fp32(node.inputs[0]):
        return False
    return constant_value(node.inputs[0]) is not None and _is_matrix(node.inputs[0])


def _looks_trained(weights: gs.Constant) -> bool:
    """Zeros and ones select or count, and 0, 1, 2... is how YOLOv8 turns a distribution into a distance."""
    if np.dtype(weights.dtype).kind in "biu":
        return False
    start = weights.values.flat[:_WEIGHTS_TO_READ].astype(np.float64)
    is_ramp = start.size > 2 and start[1] > 0 and np.allclose(start, start[1] * np.arange(start.size), rtol=1e-3)
    return not is_ramp and not (np.isin(start, (0, 1)).all() and np.isin(weights.values, (0, 1)).all())
