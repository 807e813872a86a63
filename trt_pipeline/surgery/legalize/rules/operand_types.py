"""An operator whose layer lacks integers or booleans, in operators that have them."""

from __future__ import annotations

import numpy as np

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, op, x = site.g, site.node.op, site.input(0)
    name = np.dtype(x.dtype).name
    if name == "bool":
        rest = [site.optional(position) for position in range(1, len(site.node.inputs))]
        (result,) = g.node(op, [x.astype(np.int32), *rest], [np.int32], **site.node.attrs)
        site.replace(result > 0)
    elif name not in ("int32", "int64"):
        raise Declined
    elif op == "Relu":
        site.replace(g.maximum(x, 0))
    elif op == "PRelu":
        site.replace(g.where(x < 0, x * site.input(1), x))
    elif op == "MatMul" and site.rank(site.input(1)) == 1:
        site.replace(g.reduce("Sum", x * site.input(1), -1))
    elif op == "MatMul":
        columns = site.input(1) if site.rank(x) == 1 else g.unsqueeze(site.input(1), -3)
        site.replace(g.reduce("Sum", g.unsqueeze(x, -1) * columns, -2))
    else:
        raise Declined


RULE = Rule(
    ("DepthToSpace", "MatMul", "PRelu", "ReduceMax", "ReduceMin", "Relu", "SpaceToDepth"),
    rewrite,
    "became operators that take its type",
)
