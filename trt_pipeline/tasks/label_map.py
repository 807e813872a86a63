"""A class for each pixel, token or sample: as integers, or as scores along one axis. Each class is judged alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from trt_pipeline.records.comparison import Tolerance
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array
from trt_pipeline.tasks.tally import Tally, tally_answers
from trt_pipeline.tasks.task import TOP_CLASS
from trt_pipeline.tasks.tensor import Tensor
from trt_pipeline.tasks.top_class import among, lost_answers

#: The share that each class must keep. FP16 can cost a faint region a fifth of its pixels, and a map a thousandth.
_EACH_CLASS = 0.75
#: What chance may lose, as `tally.CHANCE` counts it: of integers that may be near ties, and of a small map.
_CHANCE_OF_ANSWERS, _CHANCE_OF_POSITIONS = 1.25, 2.0
#: A region flips along its edge, in a band that is wider on a finer map: by one position for each so many of its side.
_SIDE_FOR_A_POSITION = 80


class LabelMapSettings(Record):
    class_axis: int | None = None
    """None for integers."""
    lead: float = 0
    """How far the top class typically lies above the mean of all."""


class LabelMap(Tensor):
    kind = "label_map"
    measures = Tensor.measures | {"top_class": TOP_CLASS}
    quantised = Tolerance(relative=0.15, agreement=0.9, top_class=0.8)

    @cached_property
    def _settings(self) -> LabelMapSettings:
        return LabelMapSettings.model_validate(self.found.settings)

    def measurable(self, examples: Sequence[Array]) -> set[str]:
        own = {"each_class"} if self._settings.class_axis is None else {"each_class", "top_class"}
        return super().measurable(examples) | own

    def default_limits(self) -> dict[str, float]:
        share = self.tolerance.agreement if self._settings.class_axis is None else self.tolerance.top_class
        return super().default_limits() | {"each_class": _EACH_CLASS if share is None else min(share, _EACH_CLASS)}

    def count(self, expected: Array, actual: Array, real: Array | None) -> tuple[dict[str, float], Tally | None]:
        metrics, _ = super().count(expected, actual, real)
        if not expected.size or not expected.ndim:
            return metrics, None
        chosen = np.broadcast_to(True if real is None else real, expected.shape)
        if (axis := self._settings.class_axis) is None:
            # Integers that may be a little off are quantities, and no class is lost where all must agree.
            exact = self.tolerance.agreement == 1
            if exact or (self.tolerance.absolute is not None and self.tolerance.each_class is None):
                return metrics, None
            return metrics, _tally(expected, ~self.agreeing(expected, actual), chosen)
        wanted, got = (np.moveaxis(among(side, real), axis, -1) for side in (expected, actual))
        chosen = np.asarray(chosen.any(axis=axis))
        lost, lost_to_class = lost_answers(wanted, got, self.tolerance.relative, self._settings.lead)
        metrics["top_class"] = float(np.mean(~lost[chosen]))
        return metrics, _tally(wanted.argmax(axis=-1), lost_to_class, chosen)


def _tally(classes: Array, lost: Array, real: Array) -> Tally:
    side = math.sqrt(classes.size / len(classes))
    chance = _CHANCE_OF_ANSWERS if side == 1 else max(_CHANCE_OF_POSITIONS, side / _SIDE_FOR_A_POSITION)
    rows = np.repeat(np.arange(len(real)), np.count_nonzero(real.reshape(len(real), -1), axis=1))
    return tally_answers(rows, classes[real], lost[real], len(classes), chance)


KIND = LabelMap
