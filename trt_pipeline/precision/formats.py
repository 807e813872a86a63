"""What a narrow type can hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trt_pipeline.oracle.rounding import NARROW_TYPES

_LARGEST = {"fp16": 65504.0, "bf16": 255 * 2.0**120}
_SMALLEST = {"fp16": 2.0**-14, "bf16": 2.0**-126}


@dataclass(frozen=True)
class Format:
    name: str
    headroom: float

    def __str__(self) -> str:
        return self.name.upper()

    @property
    def dtype(self) -> np.dtype[Any]:
        return NARROW_TYPES[self.name]

    @property
    def largest(self) -> float:
        return _LARGEST[self.name]

    @property
    def smallest(self) -> float:
        """The smallest normal number. Below it digits are lost, and soon all of them."""
        return _SMALLEST[self.name]

    def too_large(self, peak: float) -> bool:
        return peak * self.headroom > self.largest

    def too_small(self, peak: float) -> bool:
        return 0 < peak < self.smallest * self.headroom

    def fits(self, peak: float) -> bool:
        """Whether a tensor whose largest magnitude on the samples is `peak` is safe in this type."""
        return not (self.too_large(peak) or self.too_small(peak))
