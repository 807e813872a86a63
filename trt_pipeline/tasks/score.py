"""One number for a text or a pair of texts, as a reranker gives. Its point is the order of a query's documents."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue, PrivateAttr

from trt_pipeline.inputs.text.settings import token_roles
from trt_pipeline.records.comparison import Comparison, Tolerance
from trt_pipeline.records.signature import Signature
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.context import QUERIES, context_name
from trt_pipeline.tasks.scoring import Scorer, Truth
from trt_pipeline.tasks.task import Measure
from trt_pipeline.tasks.tensor import Tensor

#: nDCG counts this many of a query's documents.
_RANKS = 10


class ScoreSettings(Record):
    spread: float
    """The standard deviation of the samples' scores. Errors and ties are measured against it."""


class _Ranked(Comparison):
    """With each row's query and two scores, since a query's documents may be in several batches."""

    _rows: Array = PrivateAttr()


class Score(Tensor):
    kind = "score"
    measures = Tensor.measures | {"agreement": Measure("share of a query's pairs in order", "similarity", noise=0)}
    quantised = Tolerance(relative=0.15, agreement=0.95)

    @property
    def judges_answers(self) -> bool:
        return True

    def compare(self, expected: Tensors, actual: Tensors) -> Comparison:
        found, queries = super().compare(expected, actual), expected.get(context_name(QUERIES, self.name))
        if queries is None or not found.metrics:
            return found
        rows = np.stack([queries, expected[self.name].ravel(), actual[self.name].ravel()], axis=1, dtype=np.float64)
        ranked = _Ranked(**dict(self._with_order(found, rows)))
        ranked._rows = rows
        return ranked

    def pool(self, comparisons: Sequence[Comparison], weights: Sequence[int]) -> Comparison:
        pooled, rows = super().pool(comparisons, weights), [c._rows for c in comparisons if isinstance(c, _Ranked)]
        return self._with_order(pooled, np.concatenate(rows)) if rows and pooled.metrics else pooled

    def measure(self, expected: Array, actual: Array) -> dict[str, float]:
        """A score that happens to lie near 0 needs no more precision than the others, nor does an offset excuse any."""
        metrics = super().measure(expected, actual)
        if self._spread and expected.size:
            errors = actual.astype(np.float64) - expected
            metrics["relative"] = float(np.sqrt(np.mean(errors**2))) / self._spread
        return metrics

    def measurable(self, examples: Sequence[Array]) -> set[str]:
        return super().measurable(examples) | {"agreement", "tie"}

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        return [_Number(value) for value in outputs[self.name].astype(np.float64).ravel().tolist()]

    def scorer(self, names: ClassNames) -> Scorer:
        return _Ndcg()

    @property
    def _spread(self) -> float:
        return ScoreSettings.model_validate(self.found.settings).spread

    def _with_order(self, comparison: Comparison, rows: Array) -> Comparison:
        kept = pairs = 0
        for query in np.unique(rows[:, 0]):
            wanted, got = (scores[:, None] - scores for scores in rows[rows[:, 0] == query, 1:].T)
            apart = wanted > 2 * self.tolerance.near_tie * self._spread
            kept, pairs = kept + int(np.sum(got[apart] > 0)), pairs + int(apart.sum())
        return self.verdict(comparison.metrics | {"agreement": kept / pairs if pairs else 1.0}, empty=comparison.empty)


def queries(signature: Signature, feeds: Tensors, outputs: Tensors) -> dict[str, Array]:
    """For each output that may be a score. A pair's first text ends with the same separator as its second."""
    by_role = {role: feeds[name] for name, role in token_roles(signature).items()}
    ids = by_role.get("ids", np.empty(0))
    scores = [name for name in signature.outputs if outputs[name].shape in ((len(ids),), (len(ids), 1))]
    if not (scores and ids.size) or any(values.shape != ids.shape for values in by_role.values()):
        return {}
    real = (by_role.get("attention_mask", np.ones_like(ids)) != 0) & (by_role.get("padding_mask", 0) == 0)
    rows = (row[kept].tolist() or [0] for row, kept in zip(ids, real, strict=True))
    numbers = np.array([zlib.crc32(repr(row[: row.index(row[-1])]).encode()) for row in rows], np.int64)
    return {context_name(QUERIES, name): numbers for name in scores}


@dataclass(frozen=True)
class _Number(Answer):
    value: float

    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        return {"score": self.value}

    def lines(self, names: ClassNames) -> list[str]:
        return [self.caption(names)]

    def caption(self, names: ClassNames) -> str:
        return f"score {self.value:.4g}"

    def change(self, other: Answer) -> float:
        assert isinstance(other, _Number)
        return abs(self.value - other.value)


class _Ndcg(Scorer):
    """With the labels as gains. Documents with equal scores share their ranks, as in scikit-learn."""

    main = "ndcg"

    def __init__(self) -> None:
        #: For each query: the number, the label and the score of each of its samples.
        self._queries: dict[int, list[tuple[int, float, float]]] = {}
        self._samples = 0

    def add(self, truth: Truth, answer: Answer) -> None:
        assert isinstance(answer, _Number) and truth.category is not None
        self._queries.setdefault(truth.category, []).append((self._samples, truth.relevance, answer.value))
        self._samples += 1

    def metrics(self) -> dict[str, float]:
        return {"ndcg": float(self._by_query().mean())}

    def resampled(self, counts: Array) -> Array:
        """A query is drawn whole, as often as its first sample was."""
        drawn = counts[:, [rows[0][0] for rows in self._queries.values()]].astype(np.float64)
        return np.asarray(drawn @ self._by_query() / np.maximum(drawn.sum(axis=1), 1))

    def _by_query(self) -> Array:
        return np.array([_ndcg(*np.array(rows)[:, 1:].T) for rows in self._queries.values()])


def _ndcg(gains: Array, scores: Array) -> float:
    ranks = np.arange(len(gains))
    discounts = np.where(ranks < _RANKS, 1 / np.log2(ranks + 2), 0)
    _, groups, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    in_order = np.repeat(np.bincount(groups, gains) / sizes, sizes)
    return float(in_order @ discounts / (np.sort(gains)[::-1] @ discounts or 1))


KIND = Score
CONTEXT = queries
