"""The biases of Q, K and V go into their weights, where a LayerNorm comes before them.

The builder feeds a fused attention straight from three plain products. With any bias it copies all three first.

A normalised row `n` sums to zero, so the `D` elements of `n + t` sum to `t * D` whatever the input was. A layer
that reads `n + t` therefore gets the bias `b` from adding `b / (t * D)` to every row of its weights. Padding the input
with ones would do that too, but takes the builder another kernel.

This was seen to help TensorRT-RTX. Classic TensorRT may fuse the biases itself.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.pattern import tensor
from trt_pipeline.graph.small_values import RESHAPES
from trt_pipeline.graph.walk import reachable
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.norms import Norm
from trt_pipeline.surgery.optimize.places import RowPlace, input_places
from trt_pipeline.surgery.optimize.projections import Linear, as_linear, projections
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey

#: The weights are divided by a scale that stays in the norm, and FP16 must still hold both.
_SMALLEST_SCALE = 2.0**-10
#: Where the norm's own bias stays, its rounding is in the sum too. This is the most that it may be, over the scale.
_LARGEST_BIAS = 2.0
_RESIDUAL = tensor("x") + tensor("branch")


@dataclass(frozen=True)
class NormPath:
    """From a norm to the layers that read it, with its rows only moved about."""

    norm: Norm
    moves: list[gs.Node]

    @property
    def tensors(self) -> list[gs.Tensor]:
        return [self.norm.result, *(node.outputs[0] for node in self.moves)]


def rewrite(survey: Survey, softmax: gs.Node) -> str | None:
    layers = projections(survey, survey.attentions[softmax.name]) or []
    if all(layer.bias is None for layer in layers):
        return None
    width = len(layers[0].weights)
    route = _route(survey, layers, width)
    gamma, beta = (_vector(survey, *given, width) for given in ((route.norm.scale, 1), (route.norm.bias, 0)))
    residuals = _residuals(survey, route, layers)
    # Rounding errors average out over the sum, to half of one with this offset. A power of two is never rounded.
    offset = min(2.0 ** round(math.log2(2 / math.sqrt(width))), 1.0)
    scale = np.ones(width) if residuals == [] else gamma
    if abs(scale).min() < _SMALLEST_SCALE or (residuals is None and np.mean((beta / gamma) ** 2) > _LARGEST_BIAS**2):
        raise Declined(f'the norm "{route.norm.anchor.name}" has a scale too close to zero')
    change = offset * gamma - beta

    if residuals is None:
        sources = {layer.x.name: layer.x for layer in layers}
        inputs = {name: survey.layout(route.norm.anchor).value(x) + change for name, x in sources.items()}
    else:
        _edit_norm(survey, route, scale, offset * scale)
        inputs = {layer.x.name: survey.layout(route.norm.anchor).value(layer.x) for layer in layers}
    for layer in layers:
        weights = layer.weights.astype(np.float64)
        bias = (0 if layer.bias is None else layer.bias) - change @ weights
        weights = (gamma / scale)[:, None] * weights + np.outer(1 / (offset * width * scale), bias)
        g = survey.layout(layer.layer).g
        g.replace(layer.result, g.wrap(inputs[layer.x.name].tensor) @ weights)
    for add, branch in residuals or ():
        layout = survey.layout(branch.layer)
        kept = next(each for each in add.inputs if any(each is moved for moved in route.tensors))
        bias = (0 if branch.bias is None else branch.bias) - change
        layout.g.replace(add.outputs[0], layout.value(branch.x) @ branch.weights + bias + layout.value(kept))
    return "the biases of Q, K and V went into their weights"


def _route(survey: Survey, layers: list[Linear], width: int) -> NormPath:
    def norm_of(rows: gs.Tensor) -> Norm | None:
        norm = survey.norms.get(rows.name)
        return norm if norm and not norm.rms and norm.axes == (-1,) else None

    def sources(rows: gs.Tensor) -> list[gs.Tensor]:
        node, last = survey.writer(rows), RowPlace(len(survey.shape(rows)) - 1, width)
        if norm_of(rows):
            return []
        if node is None or node.op not in (*RESHAPES, "Concat", "Pad", "Slice", "Transpose") or last.axis < 0:
            raise Declined("its biases can move only where a LayerNorm comes straight before Q, K and V")
        places = zip(node.inputs, input_places(survey, node, last) or (), strict=False)
        found = [(source, place) for source, place in places if place]
        if not found or any(survey.shape(source)[place.axis :] != (width,) for source, place in found):
            raise Declined(f'"{node.name}" takes the normalised rows apart')
        return [source for source, _ in found]

    passed = list(reachable((layer.x for layer in layers), sources))
    [norm, *others] = filter(None, map(norm_of, passed))
    moves = [producer(rows) for rows in passed if not norm_of(rows)]
    if others or not survey.is_fp32([*norm.nodes, *moves]):
        raise Declined("Q, K and V do not come from one FP32 norm")
    return NormPath(norm, moves)


def _vector(survey: Survey, weight: gs.Tensor | None, default: float, width: int) -> Array:
    values = np.array(default) if weight is None else survey.weight(weight)
    if values is None or values.size not in (1, width) or values.size != math.prod(values.shape[-1:]):
        raise Declined("its norm's scale or bias is not a constant vector")
    return np.broadcast_to(values.ravel().astype(np.float64), width)


def _residuals(survey: Survey, route: NormPath, layers: list[Linear]) -> list[tuple[gs.Node, Linear]] | None:
    """The norm's other readers, if each adds it to a layer whose bias can make up for a change. Otherwise `None`."""
    norm = route.norm
    if norm.scale is None or norm.bias is None or norm.scale is norm.bias:
        return None
    known, found = {id(node) for node in (*route.moves, *(layer.layer for layer in layers))}, []
    for source in route.tensors:
        if (readers := survey.readers(source)) is None:
            return None
        for reader in (reader for reader in readers if id(reader) not in known):
            matches = survey.matcher.matches(_RESIDUAL, reader.outputs[0]) if reader.op == "Add" else ()
            other = next((match["branch"] for match in matches if match["x"] is source), None)
            branch = as_linear(survey, other) if other is not None and survey.has_one_reader(other) else None
            if branch is None or survey.shape(branch.result)[-1:] != survey.shape(source)[-1:]:
                return None
            found.append((reader, branch))
    return found


def _edit_norm(survey: Survey, route: NormPath, scale: Array, bias: Array) -> None:
    """In place, which suits every spelling. Tensors whose values change get new names."""
    norm, g = route.norm, survey.layout(route.norm.anchor).g
    for node in norm.nodes:
        for position, operand in enumerate(node.inputs):
            for old, new in ((norm.scale, scale), (norm.bias, bias)):
                if old is not None and survey.matcher.origin(operand) is survey.matcher.origin(old):
                    node.inputs[position] = g.constant(new, np.float32).tensor
    for result in {id(each): each for node in (*norm.nodes, *route.moves) for each in node.outputs}.values():
        if result.name:
            result.name = survey.model.fresh_name(f"{result.name}/offset")


RULE = OptimizeRule(Survey.softmaxes, rewrite, suits_quantised=False)
