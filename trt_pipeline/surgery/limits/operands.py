"""Operands that must be known when the engine is built, and sizes that a backend cannot take."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import constant_value, operand, producer, rank, static_size
from trt_pipeline.graph.operators import REDUCE_OPS
from trt_pipeline.graph.small_values import ELEMENTWISE, RESHAPES
from trt_pipeline.graph.walk import ancestors, skip_back
from trt_pipeline.records.engine import MAX_TOP_K
from trt_pipeline.surgery.limits.limit import Check, Limit, Target
from trt_pipeline.surgery.recipe_text import flow

_MAX_RANK = 8
#: For each operator, the positions of the operands whose values decide a shape or an axis.
SHAPE_OPERANDS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("CumSum", "Expand", "OneHot", "Reshape", "Split", "Squeeze", "Tile", "TopK"), (1,)),
    **dict.fromkeys(("Unsqueeze", "Upsample", *REDUCE_OPS), (1,)),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
}
#: TensorRT computes these on the host, and follows a shape's dependencies through them to the inputs.
_ON_THE_HOST = {
    *ELEMENTWISE,
    *RESHAPES,
    *("Cast", "Concat", "Gather", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Slice", "Split", "Where"),
}


def _decided_by_input(node: gs.Node, target: Target) -> Iterator[Limit]:
    for position in () if node.domain else SHAPE_OPERANDS.get(node.op, ()):
        if (tensor := operand(node, position)) and (source := _input_behind(tensor, target)):
            yield Limit(
                f"the values of input \"{source.name}\" decide the shape of this {node.op}'s result, and an engine's "
                "shapes can only follow its inputs' shapes.",
                _fix_input(source),
                rewritable=False,
            )
    if node.op in ("QuantizeLinear", "DequantizeLinear") and (zero := operand(node, 2)) and _varies(zero, target):
        yield Limit("TensorRT needs a constant zero point.", "Quantise the float model instead, with precision: int8.")


def _fix_input(source: gs.Tensor) -> str:
    if source.shape is None or math.prod(size if isinstance(size, int) else 99 for size in source.shape) > 64:
        return "Export the model with a fixed shape there, or cut it off with prune."
    entry = f"legalize: {{constants: {{{flow(source.name)}: VALUE}}}}"
    return f"Build an engine for each value, with that input as a constant:\n  surgery:\n    - {entry}"


def _input_behind(tensor: gs.Tensor, target: Target) -> gs.Tensor | None:
    """A model input whose values reach `tensor`, if nothing on the way runs on the GPU."""
    behind = ancestors([tensor], lambda node: node.op in _ON_THE_HOST)
    nodes = [node for node in behind if node.op not in ("Shape", "Size")]
    if any(node.op not in _ON_THE_HOST for node in nodes):
        return None
    sources = [tensor, *(source for node in nodes for source in node.inputs)]
    return next((source for source in sources if source.name in target.inputs), None)


def _varies(tensor: gs.Tensor, target: Target) -> bool:
    """Exporters leave a `Cast` or a `ConstantOfShape` before a constant, which the parser sees through."""
    source = skip_back(tensor, ("Cast", "ConstantOfShape", *RESHAPES))
    node = producer(source)
    return source.name in target.inputs or (node is not None and node.op in ("DynamicQuantizeLinear", "Round"))


def computed_operands(node: gs.Node) -> list[int]:
    """The positions of those that the parser takes only as stored constants, and that are not."""
    stored = (2,) if node.op == "STFT" and not node.domain else ()
    return [at for at in stored if (tensor := operand(node, at)) and constant_value(tensor) is None]


def _stored(node: gs.Node, target: Target) -> Iterator[Limit]:
    if computed_operands(node):
        yield Limit("TensorRT takes an STFT's window only as a stored constant.")


def _top_k(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.op != "TopK":
        return
    count = node.attrs.get("k") if len(node.inputs) < 2 else constant_value(node.inputs[1])
    count = target.facts.constant(node.inputs[1]) if count is None and len(node.inputs) > 1 else count
    if count is not None and (k := int(np.max(count, initial=0))) > MAX_TOP_K:
        yield Limit(
            f"TopK takes {k} values, and TensorRT takes at most {MAX_TOP_K}.",
            "Export the model with a smaller K, or cut it off with prune. If it picks boxes for NMS, put the nms "
            "pass in its place.",
        )


def _ranks(node: gs.Node, target: Target) -> Iterator[Limit]:
    if (most := max((rank(tensor) or 0 for tensor in node.outputs), default=0)) > _MAX_RANK:
        problem = f"it gives {most} axes, and TensorRT takes at most {_MAX_RANK}."
        yield Limit(problem, "Merge some and export the model again.")
    if not target.rtx or node.op not in ("ArgMax", "ArgMin", "MatMul") or rank(node.inputs[0]) != 1:
        return
    stack = node.inputs[-1]
    if node.op != "MatMul" or any((static_size(stack, axis) or 1) > 1 for axis in range((rank(stack) or 0) - 2)):
        yield Limit(f"{target.backend} cannot build this {node.op} of a vector.")


CHECKS: tuple[Check, ...] = (_decided_by_input, _stored, _top_k, _ranks)
