"""A power of integers is a product of repeated squares, one for each bit of the exponent."""

from __future__ import annotations

import numpy as np

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.integers import modulo
from trt_pipeline.surgery.legalize.rule import Rule, Site

#: Any base but -1, 0 and 1 overflows int64 before the exponent needs more bits than this.
_BITS = 6


def rewrite(site: Site) -> None:
    g, base, exponent = site.g, site.input(0), site.input(1)
    if np.dtype(base.dtype).name not in ("int32", "int64"):
        raise Declined
    known = site.known(exponent)
    if np.dtype(exponent.dtype).kind not in "iu" and (known is None or (known % 1).any()):
        raise Declined("its exponent may not be a whole number")
    bits = _BITS if known is None else min(max(int(np.abs(known).max()).bit_length(), 1), _BITS)
    exponent = exponent.astype(np.int64)
    result, square, rest = g.like(1, base), base, g.op("Abs", exponent)
    for _ in range(bits):
        result = g.where(modulo(rest, 2) > 0, result * square, result)
        square, rest = square * square, rest / 2
    # Of a reciprocal, only that of 1 or -1 has a whole part. Zero stays zero whichever bits are set.
    vanishes = ((exponent < 0) & (g.op("Abs", base) > 1)) | ((exponent > 0) & base.equals(0))
    site.replace(g.where(~vanishes, result, 0))


RULE = Rule(("Pow",), rewrite, "became products of repeated squares")
