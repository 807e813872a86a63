"""The remainder of floats that takes the divisor's sign, from the one that takes the dividend's."""

from __future__ import annotations

import numpy as np

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, x, divisor = site.g, site.input(0), site.input(1)
    if "float" not in np.dtype(x.dtype).name:
        raise Declined
    rest = g.op("Mod", x, divisor, fmod=1)
    opposed = ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))
    site.replace(g.where(opposed, rest + divisor, rest))


RULE = Rule(("Mod",), rewrite, "became Mod with fmod=1 and a correction of its sign")
