"""A class for each pixel, token or sample: as integers, or as scores along one axis. Each class is judged alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from trt_pipeline.records.comparison import Comparison, Tolerance
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.context import MARGINS, context_name
from trt_pipeline.tasks.scoring import Scorer
from trt_pipeline.tasks.segments import IGNORED, MeanIoU, Segments
from trt_pipeline.tasks.tally import Tally, tally_answers
from trt_pipeline.tasks.task import TOP_CLASS
from trt_pipeline.tasks.tensor import Tensor, by_answers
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
    classes: int = 0
    """0 if their number is not known."""
    of_photo: bool = False
    """Whether its positions are the pixels of the model's input, at any resolution."""
    has_margins: bool = False
    """Whether the reference says which of the integers are near ties."""


class LabelMap(Tensor):
    kind = "label_map"
    measures = Tensor.measures | {"top_class": TOP_CLASS}
    quantised = Tolerance(relative=0.15, agreement=0.9, top_class=0.8)

    @cached_property
    def settings(self) -> LabelMapSettings:
        return LabelMapSettings.model_validate(self.found.settings)

    @property
    def class_count(self) -> int:
        return self.settings.classes if self._is_of_photo else 0

    @property
    def overlays(self) -> bool:
        return self._is_of_photo

    @property
    def files(self) -> tuple[str, ...]:
        return (".mask.png",) if self._is_of_photo else ()

    @property
    def _is_of_photo(self) -> bool:
        return self.settings.of_photo and not self.found.suspected

    def default_tolerance(self, relative: float) -> Tolerance:
        # Among millions of pixels, a few have many times the usual error.
        kept = 1 - relative / 10
        if self.settings.has_margins:
            return Tolerance(relative=relative, agreement=kept)
        if self._is_of_photo and self.settings.class_axis is not None:
            return by_answers(relative, top_class=kept)
        return super().default_tolerance(relative)

    def compare(self, expected: Tensors, actual: Tensors) -> Comparison:
        margins, got = expected.get(context_name(MARGINS, self.name)), actual[self.name]
        if margins is not None and margins.shape == got.shape:
            actual = {self.name: np.where(margins <= np.float32(self.tolerance.near_tie), expected[self.name], got)}
        return super().compare(expected, actual)

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        if not self._is_of_photo:
            return super().answers(outputs, samples)
        values, axis = outputs[self.name], self.settings.class_axis
        if axis is None:  # an ArgMax may have kept its axis
            values = values if values.ndim == 3 else values.squeeze(1 if values.shape[1] == 1 else 3)
        return list(map(Segments, values if axis is None else np.moveaxis(values, axis, 1)))

    def scorer(self, names: ClassNames) -> Scorer | None:
        return MeanIoU(self.settings.classes or len(names) or IGNORED) if self._is_of_photo else None

    def measurable(self, examples: Sequence[Array]) -> set[str]:
        own = {"top_class", "tie"} if self.settings.class_axis is not None else set()
        return super().measurable(examples) | {"each_class"} | own | ({"tie"} if self.settings.has_margins else set())

    def default_limits(self) -> dict[str, float]:
        share = self.tolerance.agreement if self.settings.class_axis is None else self.tolerance.top_class
        return super().default_limits() | {"each_class": _EACH_CLASS if share is None else min(share, _EACH_CLASS)}

    def count(self, expected: Array, actual: Array, real: Array | None) -> tuple[dict[str, float], Tally | None]:
        metrics, _ = super().count(expected, actual, real)
        if not expected.size or not expected.ndim:
            return metrics, None
        chosen = np.broadcast_to(True if real is None else real, expected.shape)
        if (axis := self.settings.class_axis) is None:
            # Integers that may be a little off are quantities, and no class is lost where all must agree.
            exact = self.tolerance.agreement == 1
            if exact or (self.tolerance.absolute is not None and self.tolerance.each_class is None):
                return metrics, None
            return metrics, _tally(expected, ~self.agreeing(expected, actual), chosen)
        wanted, got = (np.moveaxis(among(side, real), axis, -1) for side in (expected, actual))
        chosen = np.asarray(chosen.any(axis=axis))
        lost, lost_to_class = lost_answers(wanted, got, self.tolerance.near_tie, self.settings.lead)
        metrics["top_class"] = float(np.mean(~lost[chosen]))
        return metrics, _tally(wanted.argmax(axis=-1), lost_to_class, chosen)


def _tally(classes: Array, lost: Array, real: Array) -> Tally:
    side = math.sqrt(classes.size / len(classes))
    chance = _CHANCE_OF_ANSWERS if side == 1 else max(_CHANCE_OF_POSITIONS, side / _SIDE_FOR_A_POSITION)
    rows = np.repeat(np.arange(len(real)), np.count_nonzero(real.reshape(len(real), -1), axis=1))
    return tally_answers(rows, classes[real], lost[real], len(classes), chance)


KIND = LabelMap
