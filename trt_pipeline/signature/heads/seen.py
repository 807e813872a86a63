"""A head's values on some images, as evidence."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trt_pipeline.shapes import Array
from trt_pipeline.signature.heads.clues import Clues, pyramid

#: DETR has 100 queries and DINO 900. A head with more rows than this predicts from every cell.
MOST_QUERIES = 1000
#: Fewer boxes than this may come in order by chance.
_FEWEST_CELLS = 64


@dataclass(frozen=True)
class Seen:
    #: `[B,N,channels]`, all finite.
    table: Array
    clues: Clues
    #: The height and width of the images, if the model takes any.
    size: tuple[int, int] | None

    @property
    def count(self) -> int:
        return int(self.table.shape[1])

    @cached_property
    def boxes(self) -> Array:
        """`[rows,4]`, without the zeros that pad a list."""
        boxes = self.table[..., :4].reshape(-1, 4).astype(np.float64)
        return np.asarray(boxes[boxes.any(axis=1)])

    @cached_property
    def probable(self) -> Array:
        """Which channels stay between 0 and 1, give or take the rounding of a quantised model."""
        return np.asarray((self.table.min(axis=(0, 1)) >= -1e-3) & (self.table.max(axis=(0, 1)) <= 1 + 1e-3))

    @cached_property
    def anchors(self) -> int:
        """How many boxes each cell of a feature pyramid has, or 0 if their number fits none."""
        return next((each for each in (1, 3) if pyramid(self.size, self.count / each)), 0)

    @cached_property
    def scans_a_grid(self) -> bool:
        """Whether each box lies near the one before, and mostly further along a row. Queries and lists jump about."""
        places = self.table[0, :, :2] - self.table[0, :, :2].mean(axis=0, dtype=np.float64)
        is_smooth = (places[1:] * places[:-1]).sum(axis=0) > 0.5 * (places**2).sum(axis=0)
        advances = (np.diff(places, axis=0) > 0).sum(axis=0) > 0.7 * self.count
        return self.count >= _FEWEST_CELLS and bool(is_smooth.all() and advances.any())

    @property
    def is_dense(self) -> bool:
        return bool(self.anchors) or self.count > MOST_QUERIES or self.scans_a_grid

    def scores(self, channels: slice) -> Array:
        """`[rows,channels]` for enough rows to take a median of."""
        return self.table[:, :: 1 + self.count // 1024, channels].reshape(-1, self.table[0, 0, channels].size)
