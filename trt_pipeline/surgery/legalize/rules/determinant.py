"""The determinant of a small matrix, by Leibniz's formula."""

from __future__ import annotations

from itertools import combinations, permutations

import numpy as np

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site

_LARGEST = 4


def rewrite(site: Site) -> None:
    g, x = site.g, site.input(0)
    rank, size = site.rank(x), site.size(x, -1)
    if size > _LARGEST:
        raise Declined(f"its matrices have {size} rows, and the formula is only used up to {_LARGEST}")
    orders = list(permutations(range(size)))
    signs = [(-1) ** sum(one > other for one, other in combinations(order, 2)) for order in orders]
    entries = g.constant(np.arange(size) * size + np.array(orders), np.int64)
    factors = g.op("Gather", g.reshape(x, [0] * (rank - 2) + [size * size]), entries, axis=rank - 2)
    site.replace(g.reduce("Sum", g.reduce("Prod", factors, rank - 1) * signs, rank - 2))


RULE = Rule(("Det",), rewrite, "became a sum of products")
