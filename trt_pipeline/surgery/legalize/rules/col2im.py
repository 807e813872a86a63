"""Col2Im as seen from the image: each pixel gathers the values that land on it, and adds them up."""

from __future__ import annotations

import math

import numpy as np

from trt_pipeline.shapes import Array
from trt_pipeline.surgery.legalize.axes import pad
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.windows import flat_positions, read_windows


def rewrite(site: Site) -> None:
    g, sizes = site.g, site.constant(1).tolist()
    destinations = flat_positions(read_windows(site, site.constant(2).tolist()), sizes).ravel()
    sources = _invert(destinations, math.prod(sizes)).reshape(-1, *sizes)
    columns = pad(g.reshape(site.input(0), [0, -1, len(destinations)]), 3, 2, 0, 1)
    site.replace(g.reduce("Sum", g.op("Gather", columns, g.constant(sources, np.int32), axis=2), 2))


def _invert(destinations: Array, pixels: int) -> Array:
    """`[most overlaps, pixels]`: which values land on each pixel, filled up with the position of a zero."""
    landing = np.flatnonzero(destinations < pixels)
    landing = landing[np.argsort(destinations[landing], kind="stable")]
    pixel = destinations[landing]
    slot = np.arange(len(pixel)) - np.searchsorted(pixel, pixel)
    sources = np.full((slot.max(initial=0) + 1, pixels), len(destinations))
    sources[slot, pixel] = landing
    return sources


RULE = Rule(
    ("Col2Im",),
    rewrite,
    "became a lookup and a sum",
    "Col2Im stores an index for each pixel and each block that overlaps it",
)
