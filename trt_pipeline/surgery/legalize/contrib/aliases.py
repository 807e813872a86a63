"""Operators that ONNX Runtime had before the standard did."""

from __future__ import annotations

from trt_pipeline.graph.contrib import MICROSOFT
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.quantised import stored_type
from trt_pipeline.surgery.legalize.rule import Rule, Site

#: The opset from which the standard operator means the same.
_SINCE = {"DequantizeLinear": 13, "GatherND": 13, "GridSample": 16, "QuantizeLinear": 13, "Trilu": 14}
_LINEAR_MODE_OPSET = 20


def rewrite(site: Site) -> None:
    node, opset = site.node, site.g.model.opset
    if opset < _SINCE[node.op]:
        raise Declined(f"the graph cannot be raised to opset {_SINCE[node.op]}")
    if node.op.endswith("Linear") and stored_type(site).name not in ("int8", "uint8", "int32"):
        raise Declined
    if node.op == "GridSample" and opset >= _LINEAR_MODE_OPSET and "mode" in node.attrs:
        node.attrs["mode"] = node.attrs["mode"].removeprefix("bi")
    node.domain = None


RULES = (Rule(tuple(_SINCE), rewrite, "became the standard operator", domains=(MICROSOFT,), best_opset=16),)
