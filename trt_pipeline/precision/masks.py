"""Attention masks, whose huge constants must not drag the attention into FP32.

A mask is built in FP32, exactly as the model has it. Where it meets the scores it is raised to a floor that
the narrow type holds with room to spare. Softmax gives the same zeros, and a fully masked row stays finite.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import reads
from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.oracle.rounding import REARRANGING_OPS
from trt_pipeline.precision.magnitudes import Magnitudes
from trt_pipeline.precision.operators import ATTENTION_OPS, LAYER_OPS, data_inputs, is_fp32
from trt_pipeline.precision.structure import Pin

#: The share of the type's range that all the masks of one attention may take together. It still fits after
#: the multiplication by log2(e) with which softmax kernels begin.
_SHARE = 0.625
_MASK_INPUT = 3
_COMBINING_OPS = ("Add", "Sum", "Where")


@dataclass
class AttentionMasks:
    #: What a tensor's finite values are raised to when it is narrowed, by name.
    floors: dict[str, float] = field(default_factory=dict)
    #: The names of nodes, each with that of a mask or of masked scores that it may take or give narrow.
    exempt: set[tuple[str, str]] = field(default_factory=set)
    #: The nodes that carry a mask from an input to where it gets its floor.
    pins: list[Pin] = field(default_factory=list)


def find_masks(magnitudes: Magnitudes) -> AttentionMasks:
    flow, lowest = magnitudes.roles.flow, -_SHARE * magnitudes.narrow.largest
    products = flow.downstream(
        (node.outputs[0] for node in flow.find(*LAYER_OPS)), lambda node: is_fp32(node.outputs[0])
    )
    # An additive mask that is fed from outside can hold anything, whatever it held in the samples.
    fed = flow.downstream(filter(is_fp32, flow.model.graph.inputs)) - products
    masks = AttentionMasks()

    def is_mask(tensor: gs.Tensor) -> bool:
        suspect = tensor.name in magnitudes.large or tensor.name in fed
        positive = magnitudes.narrow.too_large(max(magnitudes.range(tensor).high, 0))
        return suspect and tensor.name not in products and not positive

    def admit(node: gs.Node, tensor: gs.Tensor, floor: float) -> None:
        masks.exempt.add((node.name, tensor.name))
        masks.floors[tensor.name] = max(floor, masks.floors.get(tensor.name, floor))

    def admit_mask(node: gs.Node, tensor: gs.Tensor, floor: float) -> None:
        admit(node, tensor, floor)
        carriers = flow.upstream([tensor], lambda step: step.outputs[0].name in fed)
        masks.pins += [(step, "it carries an attention mask, which may hold any value") for step in carriers]

    for node in flow.find(*ATTENTION_OPS):
        for tensor in filter(is_fp32, node.inputs[_MASK_INPUT : _MASK_INPUT + 1]):
            if is_mask(tensor):
                admit_mask(node, tensor, lowest)
    for softmax in flow.find("Softmax"):
        steps = _steps_from_scores(magnitudes, softmax, products)
        count = sum(is_mask(tensor) for _, _, others in steps for tensor in others)
        if not count or steps[0][1].name in magnitudes.large:
            continue
        applied = 0
        for node, scores, others in steps:
            if applied:
                admit(node, scores, lowest * applied / count)
            for tensor in filter(is_mask, others):
                admit_mask(node, tensor, lowest / count)
                applied += 1
            if applied and node is not softmax:
                masks.exempt.add((node.name, node.outputs[0].name))
    return masks


def _steps_from_scores(
    magnitudes: Magnitudes, softmax: gs.Node, products: set[str]
) -> list[tuple[gs.Node, gs.Tensor, list[gs.Tensor]]]:
    """The nodes from the raw scores to `softmax`, each with the scores that it takes and its other operands."""
    flow = magnitudes.roles.flow
    outputs = {tensor.name for tensor in flow.model.graph.outputs}
    scores = softmax.inputs[0]
    steps: list[tuple[gs.Node, gs.Tensor, list[gs.Tensor]]] = [(softmax, scores, [])]
    while (node := flow.writer.get(scores.name)) is not None and _passes_masks_on(node):
        if len(flow.readers[scores.name]) > 1 or scores.name in outputs:
            break  # someone else sees the masked scores, and must see them as they were
        tensors = list(data_inputs(node).values()) or list(filter(is_fp32, reads(node)))
        candidates = [t for t in tensors if t.name in products] or [
            t for t in tensors if t.name in magnitudes.roles.data and t.name not in magnitudes.large
        ]
        if not candidates:
            break
        # Of two products, such as content and position scores, follow the one that carries the mask.
        scores = max(candidates, key=lambda tensor: tensor.name in magnitudes.large)
        others = [tensor for tensor in tensors if tensor is not scores]
        steps.insert(0, (node, scores, others if node.op in _COMBINING_OPS else []))
    return steps


def _passes_masks_on(node: gs.Node) -> bool:
    if node.op in ("Div", "Max", "Mul"):
        value = constant_value(node.inputs[-1])
        if value is None or value.size != 1:
            return False
        factor = 1 / value.item() if node.op == "Div" and value.item() else value.item()
        return bool(node.op == "Max" or 1 / 64 <= factor <= 1)
    return node.op in REARRANGING_OPS or node.op in (*_COMBINING_OPS, "Cast")
