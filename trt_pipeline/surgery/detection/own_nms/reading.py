"""Getting a model's own detections from the user's graph as it is."""

from __future__ import annotations

import numpy as np

from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.own_nms import DetectionColumns, Picks
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Evaluate
from trt_pipeline.surgery.editing import evaluate_if_fed
from trt_pipeline.tasks.detection.head import as_corners

#: How many of the boxes that entered NMS are shown to the comparison, to excuse near ties.
RIVALS = 1024


def run_model(reading: DetectionColumns, before: Evaluate, feeds: Tensors) -> list[Detections]:
    """Each image's detections, best first."""
    count = batch_of(feeds)
    if reading.first_image_only and count > 1:
        batched = [name for name, values in feeds.items() if values.shape[:1] == (count,)]
        alone = ({**feeds, **{name: feeds[name][[slot]] for name in batched}} for slot in range(count))
        return [run_model(reading, before, one)[0] for one in alone]
    return read_detections(reading, before(feeds, reading.tensors), reading.images or count)


def run_unsuppressed(
    reading: DetectionColumns, before: Evaluate, feeds: Tensors, values: Tensors
) -> list[Detections] | None:
    """What the model makes of the boxes that entered its NMS. `values` has `reading.tensors` for these feeds."""
    if reading.picks is None:
        return None
    picks = {reading.picks.result: _best_offers(reading.picks, values[reading.picks.scores])}
    offered = evaluate_if_fed(before, {**feeds, **picks}, reading.tensors)
    return None if offered is None else read_detections(reading, offered, reading.images or batch_of(feeds))


def batch_of(feeds: Tensors) -> int:
    return len(max(feeds.values(), key=np.ndim))


def read_detections(reading: DetectionColumns, values: Tensors, images: int) -> list[Detections]:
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
