"""A vector for each sample, whose point is its direction."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import JsonValue

from trt_pipeline.records.comparison import Tolerance
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.tensor import Tensor, Values, as_rows, worst_cosine


class Embedding(Tensor):
    kind = "embedding"
    quantised = Tolerance(cosine=0.98, agreement=0.9)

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
