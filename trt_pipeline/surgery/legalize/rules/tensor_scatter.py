"""TensorScatter as seen from the cache: each position takes the update that lands on it, if one does."""

from __future__ import annotations

from trt_pipeline.surgery.legalize.integers import modulo
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, cache, update = site.g, site.input(0), site.input(1)
    rank = site.rank(cache)
    axis = site.attr("axis", -2) % rank
    length, count = g.size(cache, axis), g.size(update, axis)
    offset = g.reshape(g.arange(length), [-1] + [1] * (rank - axis - 1))
    if starts := site.optional(2):
        offset = offset - g.reshape(starts, [-1] + [1] * (rank - 1))
    if site.attr("mode", "linear") == "circular":
        offset = modulo(offset, length)
    written = ~(offset < 0) & (offset < count)
    sources = g.expand(g.where(written, offset, 0), g.shape(cache))
    site.replace(g.where(written, g.take_along(update, sources, axis), cache))


RULE = Rule(("TensorScatter",), rewrite, "became a lookup and a Where", "TensorScatter copies the whole cache")
