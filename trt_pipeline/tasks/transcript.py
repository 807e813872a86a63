"""CTC scores for each frame of speech or of a line of text, whose point is the text that they spell."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import JsonValue
from rapidfuzz.distance import Levenshtein

from trt_pipeline.records.comparison import Tolerance
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.scoring import Scorer, SummingScorer, Truth
from trt_pipeline.tasks.tally import Tally
from trt_pipeline.tasks.task import Measure
from trt_pipeline.tasks.tensor import Tensor, by_answers
from trt_pipeline.tasks.top_class import lost_answers


class TranscriptSettings(Record):
    vocabulary: list[str]
    """What each class spells. The blank and other special tokens spell nothing."""
    blank: int
    time_axis: int
    """1, or 0 for `[T,B,C]`."""
    lead: float
    """How far the top class typically lies above the mean of all."""


class Transcript(Tensor):
    kind = "transcript"
    measures = Tensor.measures | {"agreement": Measure("share of the text kept", "similarity", noise=0)}
    quantised = Tolerance(relative=0.3, agreement=0.97, tie=0.01)

    @cached_property
    def _settings(self) -> TranscriptSettings:
        return TranscriptSettings.model_validate(self.found.settings)

    @property
    def overlays(self) -> bool:
        return True

    @property
    def judges_answers(self) -> bool:
        return True

    def default_tolerance(self, relative: float) -> Tolerance:
        return by_answers(relative)

    def measurable(self, examples: Sequence[Array]) -> set[str]:
        return super().measurable(examples) - {"top_k"} | {"agreement", "tie"}

    def count(self, expected: Array, actual: Array, real: Array | None) -> tuple[dict[str, float], Tally | None]:
        """A letter may move to the next frame, and a near tie may go either way, with no loss."""
        if not expected.size:
            return {}, None
        edits = letters = 0
        for wanted, got in zip(self._by_sample(expected), self._by_sample(actual), strict=True):
            lost, _ = lost_answers(wanted, got, self.tolerance.near_tie, self._settings.lead)
            right, given = wanted.argmax(axis=1), got.argmax(axis=1)
            text = self._collapsed(right)
            paths = (given, np.where(lost, given, right))
            edits += min(Levenshtein.distance(text, self._collapsed(path)) for path in paths)
            letters += len(text)
        return {"agreement": max(1 - edits / max(letters, 1), 0)}, None

    def missing_evidence(self, expected: Tensors, *, quantised: bool) -> str:
        if (expected[self.name].argmax(axis=-1) == self._settings.blank).all():
            return (
                "the model reads no text in any sample, and agreeing on that is not evidence. Add some that it reads."
            )
        return ""

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        vocabulary = self._settings.vocabulary
        paths = (self._collapsed(row.argmax(axis=1)) for row in self._by_sample(outputs[self.name]))
        return [_Text("".join(vocabulary[index] for index in path).strip()) for path in paths]

    def scorer(self, names: ClassNames) -> Scorer:
        return _ErrorRates()

    def _by_sample(self, scores: Array) -> Array:
        return np.moveaxis(scores, self._settings.time_axis, 1)

    def _collapsed(self, path: Array) -> list[int]:
        """Without repeats, and then without blanks."""
        kept: list[int] = path[(np.diff(path, prepend=-1) != 0) & (path != self._settings.blank)].tolist()
        return kept


@dataclass(frozen=True)
class _Text(Answer):
    text: str

    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        return {"transcript": self.text}

    def lines(self, names: ClassNames) -> list[str]:
        return [self.caption(names)]

    def caption(self, names: ClassNames) -> str:
        return self.text or "(no text)"

    def change(self, other: Answer) -> float:
        assert isinstance(other, _Text)
        return Levenshtein.distance(self.text, other.text)


class _ErrorRates(SummingScorer):
    """All edits over all words, or over all characters."""

    main = "wer"

    def count(self, truth: Truth, answer: Answer) -> Array:
        assert isinstance(answer, _Text) and truth.text is not None
        wanted, got = _words(truth.text), _words(answer.text)
        sides = (wanted, got), (" ".join(wanted), " ".join(got))
        return np.array([(Levenshtein.distance(*pair), len(pair[0])) for pair in sides])

    def of_totals(self, totals: Array) -> dict[str, float]:
        wer, cer = (totals[:, 0] / np.maximum(totals[:, 1], 1)).tolist()
        return {"wer": wer, "cer": cer}


def _words(text: str) -> list[str]:
    """In lower case. Punctuation parts words, apart from an apostrophe."""
    text = re.sub("[\u2019\u02bc]", "'", unicodedata.normalize("NFKC", text).lower())
    return "".join(" " if unicodedata.category(sign)[0] == "P" and sign != "'" else sign for sign in text).split()


KIND = Transcript
