"""A vector for each sample, whose point is its direction."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue

from trt_pipeline.records.comparison import Limits
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.tensor import Evidence, Settings, Tensor, Values, as_rows, worst_cosine

#: What exporters call a vector that is not of unit length.
_NAMES = re.compile("embed|pool|feat|hidden", re.IGNORECASE)


class Embedding(Tensor):
    kind = "embedding"
    turn = 20
    quantised = Limits(cosine=0.98, agreement=0.9)

    @classmethod
    def recognise(cls, evidence: Evidence) -> bool:
        rows = evidence.rows
        if rows is None or evidence.classes == rows.shape[1]:
            return False
        # A confident classifier's probabilities have a length of nearly 1 too.
        unit = np.allclose(np.linalg.norm(rows, axis=1), 1, atol=2e-3) and not np.allclose(rows.sum(axis=1), 1, 1e-2)
        return bool(unit or _NAMES.search(evidence.name))

    @classmethod
    def settings(cls, evidence: Evidence) -> Settings | None:
        return None if evidence.rows is None else {}

    def measure(self, expected: Array, actual: Array) -> dict[str, float]:
        cosine = {"cosine": worst_cosine(as_rows(expected), as_rows(actual))} if expected.size else {}
        return super().measure(expected, actual) | cosine

    def implied_limits(self, relative: float) -> dict[str, float]:
        # The worst vector may be twice as far off as the batch, and 1 - cosine is half the square of that.
        return super().implied_limits(relative) | {"cosine": 1 - 2 * max(relative, 1e-6) ** 2}

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        return [_Vector(self.name, row) for row in as_rows(outputs[self.name])]


@dataclass(frozen=True)
class _Vector(Values):
    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        return {"embedding": self.values.tolist()}


KIND = Embedding
