"""A classifier's logits or probabilities, whose point is the top class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import JsonValue
from scipy.special import expit, softmax

from trt_pipeline.records.comparison import Tolerance
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.answers import Answer, ClassNames, class_name
from trt_pipeline.tasks.scoring import Scorer, Truth
from trt_pipeline.tasks.tally import CHANCE, Tally, tally_answers
from trt_pipeline.tasks.task import TOP_CLASS
from trt_pipeline.tasks.tensor import Tensor, as_rows
from trt_pipeline.tasks.top_class import among, lost_answers

_TOP = 5


class ClassSettings(Record):
    probabilities: bool
    multi_label: bool = False
    """Whether each class has a sigmoid of its own, in place of a softmax over all."""
    lead: float
    """How far the top class typically lies above the mean of all."""
    classes: int


class Classes(Tensor):
    kind = "classes"
    measures = Tensor.measures | {"top_class": TOP_CLASS}
    quantised = Tolerance(relative=0.2, agreement=0.9, top_class=0.8)
    classes_by_batch = False

    @property
    def _settings(self) -> ClassSettings:
        return ClassSettings.model_validate(self.found.settings)

    @property
    def class_count(self) -> int:
        return self._settings.classes

    @property
    def overlays(self) -> bool:
        return True

    @property
    def judges_answers(self) -> bool:
        return not self.found.suspected

    def count(self, expected: Array, actual: Array, real: Array | None) -> tuple[dict[str, float], Tally | None]:
        metrics, _ = super().count(expected, actual, real)
        if not expected.size:
            return metrics, None
        wanted, got = (as_rows(among(side, real)) for side in (expected, actual))
        lost, lost_to_class = lost_answers(wanted, got, self.tolerance.near_tie, self._settings.lead)
        metrics["top_class"] = float(np.mean(~lost))
        if self.tolerance.top_class is None and self.tolerance.each_class is None:  # then none may be lost at all
            return metrics, None
        rows = np.arange(len(wanted))
        return metrics, tally_answers(rows, wanted.argmax(axis=1), lost_to_class, len(rows), CHANCE)

    def measurable(self, examples: Sequence[Array]) -> set[str]:
        return super().measurable(examples) | {"top_class", "each_class", "tie"}

    def default_limits(self) -> dict[str, float]:
        share = self.tolerance.top_class
        return super().default_limits() | ({} if share is None else {"each_class": share})

    def implied_limits(self, relative: float) -> dict[str, float]:
        return super().implied_limits(relative) | {"top_class": 1.0}

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        rows = as_rows(outputs[self.name])
        if not self._settings.probabilities:
            with np.errstate(invalid="ignore"):
                rows = expit(rows) if self._settings.multi_label else softmax(rows, axis=1)
        order = np.argsort(-rows, axis=1, kind="stable")[:, :_TOP]
        return [TopClasses(best, row[best]) for row, best in zip(rows, order, strict=True)]

    def scorer(self, names: ClassNames) -> Scorer:
        return _TopK()


@dataclass(frozen=True)
class TopClasses(Answer):
    classes: Array
    scores: Array

    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        pairs = zip(self.classes.tolist(), self.scores.tolist(), strict=True)
        top: JsonValue = [{"class": index, "name": class_name(index, names), "score": p} for index, p in pairs]
        return {"classes": top}

    def lines(self, names: ClassNames) -> list[str]:
        return [f"{p:.3f}  {class_name(index, names)}" for index, p in zip(self.classes, self.scores, strict=True)]

    def caption(self, names: ClassNames) -> str:
        return f"{class_name(self.classes[0], names)} {self.scores[0]:.2f}"

    def change(self, other: Answer) -> float:
        assert isinstance(other, TopClasses)
        kept = other.scores[other.classes == self.classes[0]].sum()
        moved = float(np.nan_to_num(abs(self.scores[0] - kept)))
        return moved if self.classes[0] == other.classes[0] else moved + 1  # another class outranks any score


@dataclass
class _TopK(Scorer):
    #: Each sample's label, and its place in the answer.
    _places: list[tuple[int, int]] = field(default_factory=list)

    main = "top1"

    def add(self, truth: Truth, answer: Answer) -> None:
        assert isinstance(answer, TopClasses)
        assert truth.category is not None
        found = np.flatnonzero((answer.classes == truth.category) & np.isfinite(answer.scores))
        self._places.append((truth.category, int(found[0]) if found.size else _TOP))

    def metrics(self) -> dict[str, float]:
        places = np.array(self._places)[:, 1]
        return {"top1": float(np.mean(places == 0)), "top5": float(np.mean(places < _TOP))}

    def by_class(self) -> dict[int, float]:
        labels, places = np.array(self._places).T
        return {int(label): float(np.mean(places[labels == label] == 0)) for label in np.unique(labels)}

    def resampled(self, counts: Array) -> Array:
        return np.asarray(counts @ (np.array(self._places)[:, 1] == 0).astype(np.float64) / counts.sum(axis=1))


KIND = Classes
