"""The layers that make an attention block's queries, keys and values."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_graphsurgeon as gs

from trt_pipeline.graph.pattern import op, scalar, tensor
from trt_pipeline.graph.small_values import RESHAPES
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.fusion.block import Attention
from trt_pipeline.surgery.optimize.rule import Survey

_x, _weights, _bias = tensor("x"), tensor("weights"), tensor("bias")
_LINEAR = op("MatMul", _x, _weights).then_maybe(lambda product: product + _bias) | op("Gemm", _x, _weights)
_SCALED = _x * scalar() | _x / scalar()
_MOVES = (*RESHAPES, "Gather", "Slice", "Split", "Transpose")
#: The builder pads heads of any other size.
HEAD_ALIGNMENT = 8


@dataclass(frozen=True, eq=False)
class Linear:
    """`result = x @ weights + bias`, in FP32."""

    layer: gs.Node
    x: gs.Tensor
    result: gs.Tensor
    weights: Array
    bias: Array | None


def as_linear(survey: Survey, result: gs.Tensor) -> Linear | None:
    for match in survey.matcher.matches(_LINEAR, result):
        layer, weights = match.nodes[-1], survey.weight(match["weights"])
        given = [match["bias"]] if "bias" in match.bound else [each for each in layer.inputs[2:] if each.name]
        bias = survey.weight(given[0]) if given else None
        if weights is None or weights.ndim != 2 or not survey.is_fp32(match.nodes):
            continue
        if layer.attrs.get("transA") or layer.attrs.get("alpha", 1) != 1 or layer.attrs.get("beta", 1) != 1:
            continue
        weights = weights.T if layer.attrs.get("transB") else weights
        fits = not given or (bias is not None and bias.shape == weights.shape[1:])
        if fits and not survey.matcher.obstacle(match.nodes, result):
            return Linear(layer, layer.inputs[0], result, weights, bias)
    return None


def projections(survey: Survey, block: Attention) -> list[Linear] | None:
    """One layer if they are packed, or else three. `None` if the builder would copy their results whatever they are."""
    sizes = [
        survey.shape(view.tensor)[axis] for view in (block.key, block.value) if (axis := view.axes[-1]) is not None
    ]
    if not all(isinstance(size, int) and size % HEAD_ALIGNMENT == 0 for size in sizes):
        return None
    found: dict[str, Linear] = {}
    for view in (block.query, block.key, block.value):
        result = view.tensor
        while (linear := as_linear(survey, result)) is None:
            node = survey.writer(result)
            if node is not None and node.op in _MOVES and not node.domain:
                result = node.inputs[0]
            elif match := survey.matcher.first(_SCALED, result):
                result = match["x"]
            else:
                return None
        found[result.name] = linear
    return list(found.values())
