"""The values that an 8-bit type can hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from trt_pipeline.shapes import Array

_FP16 = np.finfo(np.float16)


@dataclass(frozen=True)
class Grid:
    name: str
    dtype: np.dtype[Any]
    largest: float
    #: The step between values near zero.
    finest: float = 1.0
    #: The mean squared error of rounding, over the value's square, where steps grow with the value.
    relative_noise: float = 0.0

    def __str__(self) -> str:
        return self.name.upper()

    @property
    def is_uniform(self) -> bool:
        """Whether the steps are all alike. FP8's grow with the value, so its scale hardly matters."""
        return not self.relative_noise

    def round(self, values: Array) -> Array:
        """The nearest values on the grid, as FP32."""
        clipped = np.clip(values, -self.largest, self.largest)
        return np.asarray(np.rint(clipped) if self.is_uniform else clipped.astype(self.dtype), np.float32)

    def scale_for(self, peak: Array | float) -> Array:
        """The least scale that covers `peak` and that FP16 holds exactly, as FP32."""
        wanted = np.clip(np.asarray(peak) / self.largest, _FP16.smallest_subnormal, _FP16.max)
        nearest = wanted.astype(np.float16)
        return np.asarray(np.where(nearest < wanted, np.nextafter(nearest, _FP16.max), nearest), np.float32)


GRIDS = {
    "int8": Grid("int8", np.dtype(np.int8), 127.0),
    "fp8": Grid("fp8", np.dtype(ml_dtypes.float8_e4m3fn), 448.0, finest=2.0**-9, relative_noise=7e-4),
}
