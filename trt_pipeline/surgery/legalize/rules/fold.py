"""A node that does not depend on the inputs becomes a constant."""

from __future__ import annotations

from trt_pipeline.graph.lookups import type_name
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.limits.types import FOREIGN_INTEGERS

#: A constant of these types would be refused in its turn, as would the `Identity` that carries it.
_STILL_REFUSED = ("", "int8", "uint8", *FOREIGN_INTEGERS)


def rewrite(site: Site) -> None:
    results = [tensor for tensor in site.node.outputs if tensor.name]
    # A DQ node on a weight says which precision its layer runs in.
    if site.node.op in ("DequantizeLinear", "Identity") or any(type_name(t) in _STILL_REFUSED for t in results):
        raise Declined
    values = [site.known(site.g.wrap(tensor)) if tensor.name else None for tensor in site.node.outputs]
    if sum(value is not None for value in values) < len(results):
        raise Declined
    site.replace(*(None if value is None else site.g.constant(value) for value in values))


RULE = Rule((), rewrite, "folded it into a constant")
