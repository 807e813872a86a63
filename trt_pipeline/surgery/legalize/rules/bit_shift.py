"""A shift is a product with a power of two, or a division by one that rounds down."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.surgery.legalize.integers import bits, carried, halve_unsigned, modulo, wrap
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, dtype, x = site.g, site.input(0).dtype, carried(site.input(0))
    width, amount = bits(dtype), site.known(site.input(1))

    def by_amount(table: list[int]) -> Value:
        """The table's entry for each amount. Its last is for those that shift everything out."""
        entries = np.array(table, np.uint64).astype(x.dtype)
        if amount is not None:
            return g.constant(entries[np.where((amount < 0) | (amount > width), width, amount)])
        index = carried(site.input(1))
        return g.op("Gather", g.constant(entries), g.where(~((index < 0) | (index > width)), index, width))

    if site.attr("direction") == "LEFT":
        site.replace(wrap(x * by_amount([1 << n for n in range(width)] + [0]), dtype).astype(dtype))
        return
    if width < bits(x.dtype):
        result = _floor_divide(x, by_amount([1 << n for n in range(width + 1)]))
    else:  # the largest divisors do not fit the type, so take one bit off first and the rest in two steps
        half = halve_unsigned(x) if np.dtype(dtype).kind == "u" else _floor_divide(x, g.like(2, x))
        rest = [max(n - 1, 0) for n in range(width + 1)]
        half = _floor_divide(half, by_amount([1 << (n // 2) for n in rest]))
        half = _floor_divide(half, by_amount([1 << (n - n // 2) for n in rest]))
        result = g.where(by_amount([0] + [1] * width).equals(0), x, half)
    site.replace(result.astype(dtype))


def _floor_divide(x: Value, divisor: Value) -> Value:
    return (x - modulo(x, divisor)) / divisor


RULE = Rule(("BitShift",), rewrite, "became integer arithmetic")
