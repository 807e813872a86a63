"""A vector becomes a matrix of one row, for layers that need two axes."""

from __future__ import annotations

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, x = site.g, site.input(0)
    if site.rank(x) != 1 or (site.node.op == "MatMul" and site.rank(site.input(1)) < 3):
        raise Declined
    row = g.unsqueeze(x, 0)
    if site.node.op == "MatMul":
        site.replace(g.squeeze(row @ site.input(1), -2))
    else:
        site.replace(g.squeeze(g.op(site.node.op, row, dtype="int64", **(site.node.attrs | {"axis": 1})), 0))


RULE = Rule(("ArgMax", "ArgMin", "MatMul"), rewrite, "now works on a matrix of one row")
