"""Scores for the tags of each token, whose point is the entities that they mark."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue

from trt_pipeline.inputs.source import Sample
from trt_pipeline.inputs.text.tags import EntitySpan, chunks
from trt_pipeline.records.comparison import Tolerance
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.answers import Answer, ClassNames, class_name
from trt_pipeline.tasks.label_map import LabelMap
from trt_pipeline.tasks.scoring import Scorer, SummingScorer, Truth
from trt_pipeline.tasks.tensor import Values, by_answers
from trt_pipeline.tasks.top_class import as_probabilities

#: As BERT splits text: each sign and each Chinese character is a word of its own.
_WORD = re.compile(r"[\u4e00-\u9fff]|(?:[^\W_\u4e00-\u9fff][\u0300-\u036f]*)+|\S")


class Tokens(LabelMap):
    kind = "tokens"

    @property
    def class_count(self) -> int:
        return self.settings.classes

    def default_tolerance(self, relative: float) -> Tolerance:
        return by_answers(relative, top_class=1)

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        return [_Tagged(self.name, row) for row in outputs[self.name]]

    def scorer(self, names: ClassNames) -> Scorer:
        return _EntityF1(names)


@dataclass(frozen=True)
class _Tagged(Values):
    """Arrays have no words, so for them it is only the scores."""

    def about(self, sample: Sample) -> Answer:
        if sample.tokens is None or sample.text is None:
            return self
        return _Entities(as_probabilities(self.values[sample.tokens]), sample)


@dataclass(frozen=True)
class _Entities(Answer):
    #: Of each tag for each token.
    probabilities: Array
    sample: Sample

    def find(self, names: ClassNames, words: Sequence[range] | None = None) -> dict[EntitySpan, float]:
        """Each entity with its score. A word has the tag of its first token."""
        assert self.sample.token_at
        words = words or [range(*match.span()) for match in _WORD.finditer(self.sample.text or "")]
        read = len(self.probabilities)
        if self.sample.truncated_from:  # the last of a cut text is a separator
            read -= 1
        rows = self.probabilities[[at for at in self.sample.token_at([word.start for word in words]) if at < read]]
        found = {}
        for name, first, stop in chunks([class_name(int(index), names) for index in rows.argmax(axis=1)]):
            found[EntitySpan(name, words[first].start, words[stop - 1].stop)] = float(
                rows[first:stop].max(axis=1).mean()
            )
        return found

    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        found = self.find(names).items()
        return {"entities": [{**span._asdict(), "score": score, "text": self._text(span)} for span, score in found]}

    def lines(self, names: ClassNames) -> list[str]:
        found = self.find(names).items()
        return [f"{score:.3f}  {span.name}  {self._text(span)}" for span, score in found] or ["no entities"]

    def caption(self, names: ClassNames) -> str:
        return ", ".join(f"{self._text(span)} ({span.name})" for span in self.find(names)) or "no entities"

    def change(self, other: Answer) -> float:
        assert isinstance(other, _Entities)
        return float(np.sum(self.probabilities.argmax(axis=1) != other.probabilities.argmax(axis=1)))

    def _text(self, span: EntitySpan) -> str:
        return (self.sample.text or "")[span.start : span.end]


class _EntityF1(SummingScorer):
    """An entity counts only with its exact words and name, as in CoNLL."""

    main = "f1"

    def __init__(self, names: ClassNames) -> None:
        super().__init__()
        self._names = names

    def count(self, truth: Truth, answer: Answer) -> Array:
        assert isinstance(answer, _Entities) and truth.entities is not None
        wanted, got = (
            {span._replace(name=span.name.casefold()) for span in spans}
            for spans in (truth.entities, answer.find(self._names, truth.words))
        )
        return np.array([len(wanted & got), len(got), len(wanted)])

    def of_totals(self, totals: Array) -> dict[str, float]:
        right, given, wanted = totals.tolist()
        return {
            "f1": 2 * right / max(given + wanted, 1),
            "precision": right / max(given, 1),
            "recall": right / max(wanted, 1),
        }


KIND = Tokens
