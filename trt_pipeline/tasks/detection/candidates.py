"""The boxes that entered NMS. The reference gives them beside its outputs, so that a near tie can be excused.

They are stored with the golden files as `[B,M,6]`: corners, score and class. Unused rows have class -1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.oracle.nms import Detections, pad
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.shapes import Array, Tensors

_NAME: str = DetectionOutputs.model_fields["candidates"].default
_UNUSED = np.array([0, 0, 0, 0, 0, -1], np.float32)


@dataclass(frozen=True)
class Candidates:
    table: Array

    @classmethod
    def of(cls, images: Sequence[Detections], rows: int) -> Candidates:
        """An image that fills all `rows` counts as having reached a limit."""
        counts, boxes, scores, classes = pad(list(images), rows)
        classes = np.where(np.arange(rows) < counts, classes, -1)
        return cls(np.concatenate([boxes, scores[..., None], classes[..., None]], axis=-1, dtype=np.float32))

    @classmethod
    def among(cls, outputs: Tensors) -> Candidates | None:
        return cls(outputs[_NAME]) if _NAME in outputs else None

    def beside(self, outputs: Tensors) -> dict[str, Array]:
        return {**outputs, _NAME: self.table}

    @property
    def at_limit(self) -> Array:
        """For each image, whether NMS may have left candidates out."""
        return np.asarray(self.table[:, -1, 5] >= 0)

    def in_image(self, slot: int) -> Detections | None:
        if slot >= len(self.table):
            return None
        rows = self.table[slot][self.table[slot][:, 5] >= 0]
        return Detections(rows[:, :4], rows[:, 4], rows[:, 5])

    def moved(self, move: Callable[[Array], Array]) -> Candidates:
        return Candidates(np.concatenate([move(self.table[..., :4]), self.table[..., 4:]], axis=-1))


def equally_wide(batches: list[dict[str, Array]]) -> list[dict[str, Array]]:
    """With unused rows added, so that the candidates of batches that differ in how crowded they are can be joined."""
    tables = [found.table for outputs in batches if (found := Candidates.among(outputs))]
    if not tables:
        return batches
    rows = max(table.shape[1] for table in tables)
    widened = [np.hstack([table, np.tile(_UNUSED, (len(table), rows - table.shape[1], 1))]) for table in tables]
    return [Candidates(table).beside(outputs) for table, outputs in zip(widened, batches, strict=True)]
