"""GELU's variants, and the layers that ONNX Runtime joins with an activation."""

from __future__ import annotations

import math

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.contrib import MICROSOFT
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site

#: The names of each activation's parameters, in the order in which a fused node lists them.
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def gelu(site: Site) -> None:
    g, x = site.g, site.input(0)
    if site.optional(1):
        x = x + site.input(1)
    if site.node.op == "QuickGelu":
        site.replace(x * g.op("Sigmoid", x if (alpha := site.attr("alpha", 1.702)) == 1 else x * alpha))
    elif site.node.op == "FastGelu":
        site.replace(
            x * 0.5 * (g.op("Tanh", (x + g.op("Pow", x, g.like(3, x)) * 0.044715) * math.sqrt(2 / math.pi)) + 1)
        )
    else:
        site.replace(x * (g.op("Erf", x / math.sqrt(2)) + 1) * 0.5)


def fused_layer(site: Site) -> None:
    attrs = {key: value for key, value in site.node.attrs.items() if not key.startswith("activation")}
    operands = [site.input(position) for position in range(3) if site.optional(position)]
    result = site.g.op(site.node.op.removeprefix("Fused"), *operands, **attrs)
    site.replace(_activate(site, result + site.input(3) if site.optional(3) else result))


def _activate(site: Site, x: Value) -> Value:
    g, name, listed = site.g, site.attr("activation"), site.attr("activation_params", [])
    if not name:
        return x
    if name == "Clip":
        return g.op("Clip", x, *(g.like(bound, x) for bound in listed))
    if name == "HardSwish":
        return x * g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)
    if name not in _PARAMETERS:
        raise Declined(f"its activation is {name}")
    named = {key: site.attr(f"activation_{key}") for key in _PARAMETERS[name] if f"activation_{key}" in site.node.attrs}
    return g.op(name, x, **(named or dict(zip(_PARAMETERS[name], listed, strict=False))))


RULES = (
    Rule(("BiasGelu", "FastGelu", "Gelu", "QuickGelu"), gelu, "became its formula", domains=(MICROSOFT,)),
    Rule(("FusedConv", "FusedGemm"), fused_layer, "became a layer and its activation", domains=(MICROSOFT,)),
)
