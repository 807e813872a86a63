"""Compress with a constant condition is a lookup."""

from __future__ import annotations

import numpy as np

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, x, axis = site.g, site.input(0), site.attr("axis")
    if (condition := site.known(site.input(1))) is None:
        raise Declined
    kept = g.constant(np.flatnonzero(condition), np.int64)
    site.replace(g.op("Gather", g.reshape(x, [-1]) if axis is None else x, kept, axis=axis or 0))


RULE = Rule(("Compress",), rewrite, "became a lookup")
