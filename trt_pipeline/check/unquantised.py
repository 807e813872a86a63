"""The float model behind a source that was quantised elsewhere, as far as the source shows it.

Its weights stay rounded. But its activations are no longer rounded or clipped, and that is where a bad calibration is.
"""

from __future__ import annotations

from contextlib import suppress

import ml_dtypes
import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, subgraphs
from trt_pipeline.oracle.constants import Constants
from trt_pipeline.oracle.rounding import REARRANGING_OPS
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.driver import RULES, modernise
from trt_pipeline.surgery.legalize.quantised import stored_type, zero_point
from trt_pipeline.surgery.legalize.rule import Site

#: Quantisers leave these between a Q and its DQ, since they do the same to levels as to values.
_ON_LEVELS = REARRANGING_OPS | {"Gather", "MaxPool", "Resize", "Slice", "Split"}
_QLINEAR = RULES["qlinear"]
_RELU6 = 6.0


def without_activation_qdq(model: Model) -> Model | None:
    """A copy with the same tensor names, or `None` if no activation is quantised to a fixed range."""
    inner = (node.op_type for function in model.header.functions for node in function.node)
    if "QuantizeLinear" not in inner and not Flow(model).find("QuantizeLinear"):
        return None
    result = model.copy()
    inline_functions(result)
    modernise(result)
    for site in _sites(result, *_QLINEAR.ops):
        with suppress(Declined):
            _QLINEAR.rewrite(site)
    result.tidy()
    flow = Flow(result)
    varying = flow.downstream(result.graph.inputs)
    sites = [site for site in _sites(result, "QuantizeLinear") if site.node.inputs[0].name in varying]
    if not [site for site in sites if _bypass(site, flow)]:
        return None
    result.tidy()
    return result


def _sites(model: Model, *ops: str) -> list[Site]:
    infer_shapes(model)
    facts = Facts(model)
    constants = Constants(model, facts)

    def within(graph: gs.Graph) -> list[Site]:
        own = [Site(node, Builder(model, node.name, graph), facts, constants) for node in graph.nodes if node.op in ops]
        return own + [site for node in graph.nodes for body in subgraphs(node) for site in within(body)]

    return within(model.graph)


def _bypass(quantizer: Site, flow: Flow) -> bool:
    """Lets real values through from a Q node to its DQ nodes, unless something else needs its integers."""
    levels = flow.downstream(quantizer.node.outputs, lambda node: node.op in _ON_LEVELS)
    readers = {node.name: node for name in levels for node in flow.readers[name]}.values()
    if any(node.op not in (*_ON_LEVELS, "DequantizeLinear") or node.inputs[0].name not in levels for node in readers):
        return False
    if any(tensor.name in levels for tensor in flow.model.graph.outputs):
        return False
    values = _unclipped(quantizer)
    for tensor in (tensor for node in (quantizer.node, *readers) for tensor in node.outputs[: _results(node)]):
        tensor.dtype = values.dtype if tensor.name in levels else tensor.dtype
    quantizer.g.replace(quantizer.node.outputs[0], values)
    for node in (node for node in readers if node.op == "DequantizeLinear"):
        node.op, node.domain, node.attrs = "Identity", None, {}
        node.inputs = node.inputs[:1]
    return True


def _results(node: gs.Node) -> int:
    """A MaxPool's second output is its indices."""
    return 1 if node.op == "MaxPool" else len(node.outputs)


def _unclipped(quantizer: Site) -> Value:
    """The node's input. A quantiser drops the Relu or Relu6 before a range that ends where they do, so those stay."""
    g, values = quantizer.g, quantizer.g.wrap(quantizer.node.inputs[0])
    with suppress(Declined):
        if "int" in (dtype := stored_type(quantizer)).name:
            bounds = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
            if (zero_point(quantizer) == bounds.min).all():
                top = quantizer.constant(1).astype(np.float64) * (bounds.max - bounds.min)
                values = g.op("Relu", values)
                return g.minimum(values, _RELU6) if np.allclose(top, _RELU6, rtol=0.01) else values
    return values
