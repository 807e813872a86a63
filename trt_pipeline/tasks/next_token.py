"""A language model's scores for the token that comes next."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from trt_pipeline.records.comparison import Tolerance
from trt_pipeline.shapes import Array
from trt_pipeline.tasks.label_map import LabelMap
from trt_pipeline.tasks.task import Measure

#: Among tens of thousands of tokens the best leads the mean by far, so a near tie is a smaller share of that lead.
_TIE = 0.25
#: How much probability may move to other tokens, as a multiple of the limit on the relative error.
_MOVED = 5


class NextToken(LabelMap):
    kind = "next_token"
    measures = LabelMap.measures | {"moved": Measure("probability moved", noise=1e-4, averaged=False)}

    @property
    def judges_answers(self) -> bool:
        return True

    def default_tolerance(self, relative: float) -> Tolerance:
        return Tolerance(relative=relative, tie=_TIE * relative, top_class=1)

    def measure(self, expected: Array, actual: Array) -> dict[str, float]:
        """An offset that all of a position's scores share flatters the norm, and changes no probability."""
        if not expected.size:
            return super().measure(expected, actual)
        rows = zip(*(side.reshape(-1, side.shape[-1]) for side in (expected, actual)), strict=True)
        moved = max(float(np.abs(_softmax(wanted) - _softmax(got)).sum()) / 2 for wanted, got in rows)
        return super().measure(expected, actual) | {"moved": moved}

    def implied_limits(self, relative: float) -> dict[str, float]:
        return super().implied_limits(relative) | {"moved": _MOVED * relative}


def _softmax(scores: Array) -> Array:
    return np.asarray(softmax(scores.astype(np.float64)))


KIND = NextToken
