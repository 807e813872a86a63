"""Where a model's own outputs hold its detections, and getting them from the user's graph as it is."""

from __future__ import annotations

import re

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.ops.nms.settings import Extra
from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.head import BoxFormat
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Evaluate
from trt_pipeline.surgery.editing import evaluate_if_fed
from trt_pipeline.tasks.detection.head import as_corners

#: How many of the boxes that entered NMS are shown to the comparison, to excuse near ties.
RIVALS = 1024


class Columns(Record):
    """A part of a tensor that has `width` values for each detection."""

    tensor: str
    width: int
    start: int
    stop: int

    def of(self, values: Tensors) -> Array:
        return values[self.tensor].reshape(-1, self.width)[:, self.start : self.stop]

    def holds(self, other: Columns) -> bool:
        return other.tensor == self.tensor and self.start <= other.start < self.stop

    def __str__(self) -> str:
        part = str(self.start) if self.stop == self.start + 1 else f"{self.start}:{self.stop}"
        return self.tensor if self.stop - self.start == self.width else f"{self.tensor}[{part}]"

    @classmethod
    def parse(cls, text: str, count: int, outputs: Tensors, key: str) -> Columns:
        """`y[0:4]`, `y[4]`, or `y` for all of it."""
        found = None if text in outputs else re.fullmatch(r"(.+)\[ *(\d*) *(?:(:) *(\d+) *)?\]", text)
        name = found[1] if found else text
        if name not in outputs:
            raise InputError(
                f'"{name}" is not among the outputs that follow the NMS: {", ".join(outputs)}.', key=(key,)
            )
        width = outputs[name].shape[-1] if found or count > 1 else 1
        start = int(found[2] or 0) if found else 0
        stop = int(found[4]) if found and found[3] else start + 1 if found else width
        if stop - start != count or stop > width:
            raise InputError(f'needs {count} of the {width} columns of "{name}", not "{text}".', key=(key,))
        return cls(tensor=name, width=width, start=start, stop=stop)


class Picks(Record):
    """Tensors of the main graph around the node."""

    result: str
    """`[M,3]` rows of image, class and box, or only the box's index if `indices_only`."""
    indices_only: bool
    scores: str
    score_threshold: float | None


class Reading(Record):
    """Without `scores` or `classes`, the node's own are meant. Without `boxes`, the model gives none."""

    boxes: Columns | None
    box_format: BoxFormat = "corners"
    scores: Columns | None
    classes: Columns | None
    extras: dict[Extra, Columns] = {}
    image: Columns | None = None
    """Each row's image, in a list for the whole batch. Otherwise every image has as many rows."""
    images: int | None = 1
    """How many images the outputs cover. `None` is as many as are fed."""
    first_image_only: bool = False
    """The model takes any batch, but gives the detections of its first image."""
    picks: Picks | None = None
    score_threshold: float | None = None

    @property
    def tensors(self) -> list[str]:
        parts = [
            part.tensor for part in (self.boxes, self.scores, self.classes, self.image, *self.extras.values()) if part
        ]
        return list(dict.fromkeys(parts + ([self.picks.result, self.picks.scores] if self.picks else [])))

    def describe(self) -> str:
        classes = f"classes from {self.classes}" if self.classes else "every class 0"
        extras = "".join(f", {kind} from {part}" for kind, part in self.extras.items())
        scores = self.scores or "the node"
        return f"boxes from {self.boxes} ({self.box_format}), scores from {scores}{extras} and {classes}"


def run_model(reading: Reading, before: Evaluate, feeds: Tensors) -> list[Detections]:
    """Each image's detections, best first."""
    count = batch_of(feeds)
    if reading.first_image_only and count > 1:
        batched = [name for name, values in feeds.items() if values.shape[:1] == (count,)]
        alone = ({**feeds, **{name: feeds[name][[slot]] for name in batched}} for slot in range(count))
        return [run_model(reading, before, one)[0] for one in alone]
    return read_detections(reading, before(feeds, reading.tensors), reading.images or count)


def run_unsuppressed(reading: Reading, before: Evaluate, feeds: Tensors, values: Tensors) -> list[Detections] | None:
    """What the model makes of the boxes that entered its NMS. `values` has `reading.tensors` for these feeds."""
    if reading.picks is None:
        return None
    picks = {reading.picks.result: _best_offers(reading.picks, values[reading.picks.scores])}
    offered = evaluate_if_fed(before, {**feeds, **picks}, reading.tensors)
    return None if offered is None else read_detections(reading, offered, reading.images or batch_of(feeds))


def batch_of(feeds: Tensors) -> int:
    return len(max(feeds.values(), key=np.ndim))


def read_detections(reading: Reading, values: Tensors, images: int) -> list[Detections]:
    """`sources` is set only if the model gives no boxes."""
    given = reading.scores or reading.boxes
    rows = len(given.of(values)) if given else None
    picks, node_scores = _picked(reading.picks, values) if reading.picks else (np.empty((0, 3), int), np.empty(0))
    scores = reading.scores.of(values)[:, 0] if reading.scores else node_scores[:rows]
    boxes = reading.boxes.of(values) if reading.boxes else np.zeros((len(scores), 4))
    found = Detections(
        as_corners(boxes.astype(np.float32), reading.box_format),
        scores.astype(np.float32),
        reading.classes.of(values)[:, 0].astype(np.int32) if reading.classes else np.zeros(len(scores), np.int32),
        None if reading.boxes else picks[:, 2],
        {kind: part.of(values) for kind, part in reading.extras.items()},
    )
    image = reading.image.of(values)[:, 0] if reading.image else np.arange(len(found)) * images // max(len(found), 1)
    padding = (scores == 0) | ((scores == -1) & (boxes == boxes[:, :1]).all(axis=1))
    order = np.argsort(-found.scores, kind="stable")
    return [found[order[(image[order] == slot) & ~padding[order]]] for slot in range(images)]


def _picked(picks: Picks, values: Tensors) -> tuple[Array, Array]:
    rows, scores = values[picks.result], values[picks.scores]
    if picks.indices_only:
        rows, scores = np.pad(rows.reshape(-1, 1), ((0, 0), (2, 0))), scores.reshape(1, 1, -1)
    return rows, scores[tuple(rows.T)]


def _best_offers(picks: Picks, scores: Array) -> Array:
    """What the node would give if no box suppressed another."""
    scores = scores.reshape(1, 1, -1) if picks.indices_only else scores
    rows = []
    for image, table in enumerate(scores):
        best = np.argsort(-table.ravel(), kind="stable")[:RIVALS]
        best = best if picks.score_threshold is None else best[table.ravel()[best] > picks.score_threshold]
        rows.append(np.stack([np.full_like(best, image), *np.unravel_index(best, table.shape)], axis=1))
    return np.concatenate(rows)[:, 2] if picks.indices_only else np.concatenate(rows)
