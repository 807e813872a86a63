"""Holding the alphabetical order of labels against the model's own answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ADVICE
from trt_pipeline.tasks.answers import Answer
from trt_pipeline.tasks.scoring import Truth

#: A few photos of one class that are taken for another are the model's mistakes, and say nothing of the order.
_FEWEST = 3
#: Another order refutes this one if it gets this many times as many of the moved classes' samples right,
#: and gains this share of all samples.
_FACTOR, _GAIN = 4, 0.05


@dataclass
class Confusion:
    """How often each class's samples are answered with each class."""

    counts: Counter[tuple[int, int]] = field(default_factory=Counter)

    def add(self, truth: Truth, answer: Answer) -> None:
        ranked: Any = answer.to_json([]).get("classes")
        if ranked and truth.category is not None:
            self.counts[truth.category, ranked[0]["class"]] += 1

    def require_no_better_order(self, labels: Mapping[int, str]) -> None:
        from scipy.optimize import linear_sum_assignment

        table = np.zeros((len(labels), len(labels)), np.int32)
        for (wanted, given), count in self.counts.items():
            table[wanted, given] = count if count >= _FEWEST or wanted == given else 0
        rows, columns = linear_sum_assignment(table, maximize=True)
        moved = rows != columns
        better, present = table[rows, columns] * moved, table.diagonal()[moved].sum()
        if better.sum() > _FACTOR * present and better.sum() - present >= _GAIN * self.counts.total():
            index = int(better.argmax())
            raise InputError(
                f'the labels are not in the model\'s order alphabetically: "{labels[index]}" would be class {index}, '
                f"and the model answers class {columns[index]} for it. {ADVICE}"
            )
