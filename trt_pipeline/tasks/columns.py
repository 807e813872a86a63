"""Measuring each column or channel of an output on its own scale, since one norm hides the small ones.

A logit that happens to lie near zero carries the same rounding error as its neighbours, and a probability beside
a price does not. So a column gets a scale of its own only if the samples show that it is not small by chance.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from trt_pipeline.oracle.metrics import comparable
from trt_pipeline.shapes import Array

#: The odds of taking some column's chance smallness for its scale.
_ODDS = 1e-3
#: More columns than this are a vocabulary, whose scales would swell the manifest.
_MOST_SCALES = 4096
#: More columns than this are features or classes, and not separate quantities.
WIDE = 16
#: The tails of a sigmoid, a softmax or an activation magnify rounding errors that change no answer.
_TAIL = 0.02
_MOST_ROWS = 4096


def find_scales(batches: Sequence[Array]) -> tuple[int | None, dict[int, float]]:
    """The axis of the columns, which is the second or the last, and the scale of each small column."""
    first = batches[0]
    if not first.ndim or any(batch.ndim != first.ndim or not batch.size for batch in batches):
        return None, {}
    axes = [
        axis
        for axis in dict.fromkeys((first.ndim - 1, min(1, first.ndim - 1)))
        if first.shape[axis] > 1 and all(batch.shape[axis] == first.shape[axis] for batch in batches)
    ]
    found = {axis: _small_columns(distinct_rows(batches, axis)) for axis in axes if first.shape[axis] <= _MOST_SCALES}
    if not any(found.values()):
        return min(axes, key=lambda axis: first.shape[axis], default=None), {}
    return min(found.items(), key=lambda entry: min(entry[1].values(), default=math.inf))


def column_errors(expected: Array, actual: Array, axis: int, scales: Mapping[int, float]) -> Array:
    """Each column's root mean square error, over its own scale or else that of the whole output."""
    count = expected.shape[axis]
    errors, sizes = np.zeros(count), np.zeros(count)
    # A sample at a time, so that no copy of the whole output is made in float64.
    for index in np.ndindex(*expected.shape[: int(expected.ndim > 2)]):
        wanted, difference = comparable(expected[index], actual[index])
        for total, values in ((sizes, wanted), (errors, difference)):
            rows = np.moveaxis(values, axis - len(index), -1).reshape(-1, count)
            total += np.einsum("ij,ij->j", rows, rows)
    errors, sizes = (np.sqrt(total * count / expected.size) for total in (errors, sizes))
    floors = np.full(count, np.sqrt(np.mean(sizes**2)) or 1.0)
    for column, scale in scales.items():
        floors[column : column + 1] = scale
    return np.asarray(errors / np.maximum(sizes, floors))


def column_limit(relative: float, columns: int) -> float:
    """The worst of many columns is further off than their average."""
    return relative * max(2.0, math.log2(columns))


def distinct_rows(batches: Sequence[Array], axis: int, limit: int = _MOST_ROWS) -> Array:
    """About `limit` at most, with one value for each column."""
    count, parts = batches[0].shape[axis], []
    for batch in batches:
        rows = np.moveaxis(batch, axis, -1).reshape(-1, count)
        if len(rows) > (most := min(limit, _MOST_ROWS) // len(batches) + 1):
            rows = rows[np.random.default_rng(0).integers(len(rows), size=most)]
        parts.append(comparable(rows, rows)[0])
    table = np.nan_to_num(np.concatenate(parts))
    return np.array(list({row.astype(np.float32).tobytes(): row for row in table}.values()))


def _small_columns(table: Array) -> dict[int, float]:
    rows, count = table.shape
    sizes, spreads = np.sqrt(np.mean(table**2, axis=0)), table.std(axis=0)
    whole, spread = (float(np.sqrt(np.mean(values**2))) for values in (sizes, spreads))
    # Among normal values, the odds that n of them all lie within a share t of their scale are about t ** n.
    own = sizes < whole * _ODDS / count
    if rows > 1:
        own |= spreads < spread * min(0.25, (_ODDS / count) ** (1 / (rows - 1)))
    own &= np.mean(table == 0, axis=0) < 0.5  # a unit that a ReLU mostly turns off flickers with any rounding
    floor = np.full(count, min(_TAIL, whole / 10))
    if count <= WIDE:
        floor = np.where((table >= 0).all(axis=0), np.minimum(floor, 10 * sizes + 1e-3), 0)
    scales = np.maximum(sizes, floor)
    return {int(column): float(f"{scales[column]:.3g}") for column in np.flatnonzero(own & (scales < whole / 2))}
