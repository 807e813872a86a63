"""NMS with no cap on its candidates.

A `Loop` sweeps down the candidates, a block each round, until every image's output is full or its candidates have
run out. A block is decoded when its turn comes, and competes with the detections so far. An ordinary photo needs
one round.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.nms.candidates import Candidates, Predictions, eligible, pick_best, take_rows
from trt_pipeline.ops.nms.loop import any_image, repeat_while
from trt_pipeline.ops.nms.overlap import Shapes, overlaps
from trt_pipeline.ops.nms.packing import within_class_caps
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import ranks, same_class, survive_rotated, survive_so_far

#: A round's rows are the detections so far and then the block, which gets at least half of this many.
_ROWS = 1024
#: A row of the table is a box's corners, its score, its class and its index. An empty row scores minus infinity.
_COLUMNS, _SCORE, _CLASS, _SOURCE = 7, 4, 5, 6
#: The sweep ends by itself, since each round takes some candidates.
_NO_LIMIT = 1 << 30


def needs_memory(settings: NmsSettings, rotated: bool) -> bool:
    """A rotated box suppresses though it is suppressed, and so does one that `max_per_class` hides."""
    return rotated or (settings.class_agnostic and settings.max_per_class is not None)


def can_sweep(settings: NmsSettings, rotated: bool) -> bool:
    """The sweep remembers only one class for a box that suppresses without being a detection."""
    return not (rotated and settings.multi_label and not settings.class_agnostic)


def sweep(
    g: Builder, predictions: Predictions, settings: NmsSettings, angles: Value | None, needed: Value
) -> list[Value]:
    """The five packed outputs, which are empty if the sweep is not `needed`.

    The loop carries one table, `[B,K+1,7]`: the detections so far, and then the cursor, which is the last
    candidate that has been dealt with. With `multi_label` it also carries each box's best score beyond the cursor.
    """
    best, kept = predictions.best, settings.max_detections
    blank = np.zeros((kept + 1, _COLUMNS))
    blank[:, _SCORE] = [-np.inf] * kept + [np.inf]
    start = [(g.expand(g.constant(blank, np.float32), [g.size(best, 0), 1, 1]), 3)]
    if settings.multi_label:
        # Started straight from a reduction, this crashes TensorRT-RTX 1.7's builder about one time in three.
        start.append((eligible(g, best, settings), 2))
    remembers = needs_memory(settings, angles is not None)
    if remembers:
        start.append((g.expand(g.constant(-1, np.int32), [g.size(best, 0), g.size(best, 1) + 1]), 2))
    # This depends on the scores only so that it needs no kernel of its own.
    numbers = g.where(best > settings.score_threshold, g.arange(g.size(best, 1)).astype(np.float32), -1)

    def step(g: Builder, _: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        found, cursor = state[0][:, :kept], state[0][:, kept:]
        if settings.multi_label:
            ahead = _pairs_after(g, cursor, replace(predictions, best=state[1]))
        else:
            ahead = replace(
                predictions, best=_after(g, best, _column(cursor, _SCORE), _column(cursor, _SOURCE) < numbers)
            )
        block = pick_best(g, ahead, settings, max(_ROWS - kept, _ROWS // 2))
        rows = _join(g, _as_candidates(found, kept, block.class_count), block)
        spared = _spared(g, rows, state[-1], predictions, angles, settings) if remembers else None
        alive, last = _suppress(g, rows, spared, angles, settings)
        table = _next_table(g, rows, within_class_caps(g, rows, alive, settings), last, kept)

        after, cursor = [table], table[:, kept:]
        if settings.multi_label:
            scores = eligible(g, _pairs_after(g, cursor, predictions).scores_at(block.sources), settings)
            after.append(g.op("ScatterElements", state[1], block.sources, g.reduce("Max", scores, 2), axis=1))
        if remembers:
            after.append(_remember(g, state[-1], block, alive[:, kept:] if angles is None else block.valid))
        most = settings.most_detections(predictions.fixed_classes)
        has_room = _column(table[:, most - 1 : most], _SCORE).equals(-np.inf)
        return any_image(has_room & (_column(cursor, _SCORE) > -np.inf)), after

    found = _as_candidates(repeat_while(g, needed, start, step, _NO_LIMIT)[0][:, :kept], kept, predictions.class_count)
    counts = g.reduce("Sum", found.valid.astype(np.int32), 1, keepdims=True)
    scores = g.where(found.valid, found.scores, 0)
    return [counts, found.boxes, scores, found.classes.astype(np.int32), found.sources.astype(np.int32)]


def _column(table: Value, column: int) -> Value:
    return table.builder.squeeze(table[..., column : column + 1], 2)


def _as_candidates(table: Value, size: int, class_count: Value) -> Candidates:
    scores = _column(table, _SCORE)
    classes, sources = (_column(table, column).astype(np.int64) for column in (_CLASS, _SOURCE))
    return Candidates(table[..., :_SCORE], scores, classes, sources, scores > -np.inf, size, class_count)


def _join(g: Builder, first: Candidates, second: Candidates) -> Candidates:
    columns = ((rows.boxes, rows.scores, rows.classes, rows.sources, rows.valid) for rows in (first, second))
    boxes, scores, classes, sources, valid = (g.concat(pair, 1) for pair in zip(*columns, strict=True))
    return Candidates(boxes, scores, classes, sources, valid, first.size + second.size, first.class_count)


def _next_table(g: Builder, rows: Candidates, shown: Value, last: Value, kept: int) -> Value:
    columns = (g.unsqueeze(column.astype(np.float32), 2) for column in (rows.scores, rows.classes, rows.sources))
    priority, index = g.top_k(ranks(g, shown, rows.size), kept)
    chosen = take_rows(g, g.concat([rows.boxes, *columns], 2), g.concat([index, last.astype(np.int64)], 1), _COLUMNS)
    used = g.unsqueeze(g.concat([priority, last], 1) > 0, 2)
    return g.where(used, chosen, np.where(np.arange(_COLUMNS) == _SCORE, -np.inf, 0))


def _after(g: Builder, scores: Value, cursor: Value, loses_tie: Value) -> Value:
    """The scores that come after the cursor's, and minus infinity for the others."""
    return g.where((cursor > scores) | (cursor.equals(scores) & loses_tie), scores, -np.inf)


def _pairs_after(g: Builder, cursor: Value, predictions: Predictions) -> Predictions:
    score, label, source = (cursor[..., column : column + 1] for column in (_SCORE, _CLASS, _SOURCE))

    def scores_at(index: Value) -> Value:
        box, labels = g.unsqueeze(index, 2).astype(np.float32), g.arange(predictions.class_count).astype(np.float32)
        loses_tie = (source < box) | (source.equals(box) & (label < labels))
        return _after(g, predictions.scores_at(index), score, loses_tie)

    return replace(predictions, scores_at=scores_at)


def _suppress(
    g: Builder, rows: Candidates, spared: Value | None, angles: Value | None, settings: NmsSettings
) -> tuple[Value, Value]:
    """The survivors among the leading rows whose fate is certain, and `[B,1]`: the last of those rows."""
    if angles is not None and spared is not None:
        last = g.expand(g.constant(rows.size - 1, np.float32), [g.size(spared, 0), 1])
        return survive_rotated(g, rows, angles, settings) & spared, last
    alive, changed = survive_so_far(g, rows if spared is None else replace(rows, valid=rows.valid & spared), settings)
    positions = g.constant(np.arange(rows.size), np.float32)
    first_changed = g.reduce("Min", g.where(changed, positions, rows.size), 1, keepdims=True)
    return alive & (positions < first_changed), first_changed - 1


def _spared(
    g: Builder, rows: Candidates, memory: Value, predictions: Predictions, angles: Value | None, settings: NmsSettings
) -> Value:
    """Whether no box of an earlier round suppresses a row. `memory` has each such box's class, and -1 for others."""
    classes = memory[:, :-1]
    # Indices that depend on the state keep TensorRT from decoding every box before the loop.
    every = g.where(classes > -1, g.arange(g.size(classes, 1)), 0)
    earlier = Shapes(predictions.boxes_at(every, g.where(classes > -1, classes, 0).astype(np.int64)), angles)
    rivals = g.unsqueeze(classes > -1, 1) if settings.class_agnostic else same_class(g, rows.classes, classes)
    threats = (overlaps(g, Shapes.of(g, rows, angles), earlier) > settings.iou_threshold) & rivals
    is_detection = g.constant(np.arange(rows.size) < settings.max_detections)
    return is_detection | (g.reduce("Max", threats.astype(np.float32), 2) < 0.5)


def _remember(g: Builder, memory: Value, block: Candidates, suppresses: Value) -> Value:
    """Rows that suppress nothing are written to a spare column."""
    places = g.where(suppresses, block.sources, g.size(memory, 1) - 1)
    return g.op("ScatterElements", memory, places, block.classes.astype(np.int32), axis=1)
