"""An operator that only moves or picks quantised values works on the dequantised ones instead."""

from __future__ import annotations

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.quantised import QuantParams
from trt_pipeline.surgery.legalize.rule import Rule, Site

_OPS = """Concat DepthToSpace Expand Flatten Gather Identity MaxPool Reshape Slice SpaceToDepth Split Squeeze Tile
    Transpose Unsqueeze"""


def rewrite(site: Site) -> None:
    node = site.node
    readers = (later for tensor in node.outputs for later in tensor.outputs if later.op == "DequantizeLinear")
    reader = next((later for later in readers if later.inputs[0] in node.outputs), None)
    if reader is None or (node.op == "MaxPool" and len(node.outputs) > 1):
        raise Declined
    after = site.at(reader)
    # A scale that is computed might depend on this very node.
    if after.constant(1).size != 1 or (after.optional(2) and after.constant(2).size != 1):
        raise Declined
    grid, dtype = QuantParams(after.input(1), after.optional(2)), site.input(0).dtype
    data = len(node.inputs) if node.op == "Concat" else 1
    inputs = [grid.dequantize(site.input(at)) if at < data else site.optional(at) for at in range(len(node.inputs))]
    results = site.g.node(node.op, inputs, [grid.scale.dtype] * len(node.outputs), **node.attrs)
    site.replace(*(grid.quantize(result, dtype) for result in results))


RULE = Rule(tuple(_OPS.split()), rewrite, "now runs between DQ and Q nodes")
