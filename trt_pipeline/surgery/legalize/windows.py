"""The geometry of a sliding window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.shapes import Array
from trt_pipeline.surgery.legalize.rule import Site, require_small


@dataclass(frozen=True)
class WindowAxis:
    """Along one axis."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    #: Further padding at the end, for the last window of `ceil_mode`.
    overhang: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def count(self, size: int) -> int:
        return (self.before + size + self.after + self.overhang - self.span) // self.stride + 1

    def positions(self, size: int) -> Array:
        """`[taps, windows]`. Those in the padding are below 0, or `size` and above."""
        starts = np.arange(self.count(size)) * self.stride - self.before
        return np.add.outer(np.arange(self.taps) * self.dilation, starts)


def read_windows(site: Site, kernel: Sequence[int]) -> list[WindowAxis]:
    """From the node's attributes. Only `auto_pad` and `ceil_mode` need its input to have a fixed size."""
    rank, auto_pad = len(kernel), site.attr("auto_pad", "NOTSET")
    pads = site.attr("pads") or [0] * 2 * rank
    strides, dilations = (site.attr(name) or [1] * rank for name in ("strides", "dilations"))
    windows = []
    for axis, (taps, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        before, after, overhang, span = pads[axis], pads[rank + axis], 0, (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            size = site.size(site.input(0), axis + 2)
            total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        elif site.attr("ceil_mode", 0) and stride > 1:
            size = site.size(site.input(0), axis + 2)
            last_start = math.ceil((before + size + after - span) / stride) * stride
            if last_start < before + size:  # a window may not start in the padding
                overhang = last_start + span - (before + size + after)
        windows.append(WindowAxis(int(taps), stride, dilation, before, after, overhang))
    return windows


def flat_positions(windows: Sequence[WindowAxis], sizes: Sequence[int]) -> Array:
    """`[taps, *windows]`: what each tap reads in the flattened image. The padding is at the image's length."""
    require_small(math.prod(w.taps * w.count(size) for w, size in zip(windows, sizes, strict=True)), "its index")
    rank = len(windows)
    flat, inside = np.zeros((1,) * 2 * rank, np.int64), np.ones((1,) * 2 * rank, bool)
    for axis, (window, size) in enumerate(zip(windows, sizes, strict=True)):
        others = [other for other in range(2 * rank) if other not in (axis, rank + axis)]
        along = np.expand_dims(window.positions(size), others)
        flat, inside = flat * size + along, inside & (along >= 0) & (along < size)
    return np.where(inside, flat, math.prod(sizes)).reshape(-1, *flat.shape[rank:])
