"""Measuring every sample that the user gave at every corner of the profiles, so that none of them overflows."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.inputs.cases import Case
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.precision.formats import Format
from trt_pipeline.precision.ranges import RangeMeter
from trt_pipeline.progress import track
from trt_pipeline.shapes import Tensors, take_samples

#: Ranges that agree this closely are the same, but for the order of a sum.
_SAME = 1e-2


@dataclass(frozen=True)
class Screening:
    samples: SampleSet
    corners: Sequence[Case]
    #: The cases that are measured, or compared with the reference, anyway.
    covered: Sequence[Case]


def screen(meter: RangeMeter, screening: Screening, narrow: Format, data: Collection[str]) -> Iterator[Tensors]:
    """Add what is not covered to `meter`, and yield the batches that take some tensor out of range.

    `data` names the tensors that carry the model's data, rather than sizes and positions.
    """
    samples = screening.samples
    independent = not _mixes_samples(meter, screening, data)

    def size(case: Case) -> Hashable:
        return case.sample_shapes if independent and case.is_batch(samples) else tuple(case.shapes.items())

    corners = {size(corner): corner for corner in reversed(screening.corners)}  # the optimal batch, of equals
    for key, corner in sorted(corners.items(), key=lambda item: item[1].elements / item[1].slots):
        covered = {n for case in screening.covered if size(case) == key for n in case.numbers(samples)}
        covered |= _only_padded(screening, corner, _room(meter, narrow))
        rest = samples.only([number for number in range(samples.given) if number not in covered])
        starts = range(0, len(rest), corner.sample_count(samples))
        batches = (rest.batch(corner.shapes, n) for n in track(starts, f"measuring every sample at {corner.name}"))
        for feeds in _without_runs(batches):
            before = _alarms(meter, narrow)
            meter.add(feeds)
            if _alarms(meter, narrow) > before:
                yield feeds


def _without_runs(batches: Iterable[Tensors]) -> Iterator[Tensors]:
    """Leave out a batch that equals the one before, as all sentences do when they are cut to their first token."""
    last: Tensors | None = None
    for feeds in batches:
        if last is None or not all(np.array_equal(values, last[name]) for name, values in feeds.items()):
            yield feeds
        last = feeds


def _mixes_samples(meter: RangeMeter, screening: Screening, data: Collection[str]) -> bool:
    """Whether a batch may have other ranges than its parts. If not, its size makes no corner differ from another."""
    corners = [corner for corner in screening.corners if corner.is_batch(screening.samples)]
    pairs = [(a, b) for a in corners for b in corners if a.sample_shapes == b.sample_shapes and a.slots < b.slots]
    if not pairs:
        return False
    part, whole = min(pairs, key=lambda pair: pair[1].elements)
    # With few samples, to measure each at every corner is less work than to find out.
    left = (max(screening.samples.given - corner.slots, 0) * corner.elements / corner.slots for corner in corners)
    if sum(left) <= 2 * whole.elements:
        return True
    feeds = whole.feeds(screening.samples)

    def rows(start: int) -> Tensors:
        return take_samples(feeds, whole.batch_axes, range(start, start + part.slots))

    starts = {min(start, whole.slots - part.slots) for start in range(0, whole.slots, part.slots)}
    apart = np.max([meter.peaks_on(rows(start), data) for start in starts], axis=0)
    return not np.allclose(meter.peaks_on(feeds, data), apart, rtol=_SAME)


def _only_padded(screening: Screening, corner: Case, room: float) -> set[int]:
    """The sentences that a shorter corner holds whole, if no tensor could overflow by growing with the length."""
    if not (counts := screening.samples.token_counts):
        return set()
    length, lengths = _length(corner), {_length(other) for other in screening.corners}
    shortest = (min((each for each in lengths if each >= count), default=math.inf) for count in counts)
    return {number for number, own in enumerate(shortest) if own < length <= own * room}


def _length(corner: Case) -> int:
    return min(shape[1] for shape in corner.shapes.values())


def _room(meter: RangeMeter, narrow: Format) -> float:
    """How many times larger the tensors that are in range could become."""
    peaks = meter.peaks
    return narrow.largest / float(peaks.max(initial=narrow.smallest, where=peaks * narrow.headroom <= narrow.largest))


def _alarms(meter: RangeMeter, narrow: Format) -> int:
    peaks = meter.peaks
    return int((peaks * narrow.headroom > narrow.largest).sum() + (peaks > narrow.largest).sum())
