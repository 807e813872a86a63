"""Finding which columns of a model's outputs are its boxes, scores and classes, from what they hold in an observation.

Scores are those that the node kept. Boxes are four columns whose sizes are proportional to those that it saw,
which still holds after class offsets, a rescale or a swap of x and y.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import expit

from trt_pipeline.errors import InputError
from trt_pipeline.records.head import BoxFormat
from trt_pipeline.records.own_nms import Columns, DetectionColumns, Picks
from trt_pipeline.shapes import Array, Tensors

#: The share of rows that must fit. Rounding spoils the smallest boxes.
_ENOUGH = 0.6


@dataclass(frozen=True)
class Observation:
    feeds: Tensors
    #: The outputs that follow the NMS.
    values: Tensors
    #: The node's own threshold, and each filter's around it, with the values that it compared.
    score_threshold: float | None
    filters: list[tuple[Array, float]]
    #: What the nodes kept: `[M,3]` of image, class and box, with the corners and scores that the nodes saw.
    picks: Array
    corners: Array
    scores: Array
    #: The last node's scores, `[B,C,N]`, and how many images all the nodes saw.
    offered: Array
    images: int
    #: The batch that was fed, and whether the model would take another.
    batch: int
    dynamic: bool

    @property
    def classes(self) -> int:
        return int(self.offered.shape[1])


@dataclass(frozen=True)
class Given:
    """What the recipe says, as in `y[0:4]`."""

    boxes: str | None = None
    scores: str | None = None
    classes: str | None = None
    box_format: BoxFormat | None = None


@dataclass(frozen=True)
class Found:
    reading: DetectionColumns
    observation: Observation
    #: The other columns that have a row for each detection and do not hold whole numbers.
    unread: list[Columns]


def read_columns(observation: Observation, given: Given, picks: Picks | None) -> Found:
    outputs = observation.values
    scores, source, threshold = _scores(outputs, observation, given, observation.score_threshold)
    used = source >= 0
    kept = replace(observation, picks=observation.picks[source[used]], corners=observation.corners[source[used]])

    columns = [each for each in _with_rows(outputs, len(source)) if each != scores]
    boxes, box_format = _boxes(columns, outputs, used, kept, given)
    columns = [each for each in columns if not (boxes and boxes.holds(each))]
    whole = {each: shown for each in columns if ((shown := each.of(outputs)[used, 0]) % 1 == 0).all()}

    def from_node(column: int, what: str) -> Columns:
        if picks is None or len(source) != len(observation.picks):
            raise InputError(f"the model's outputs do not show {what}.")
        return Columns(tensor=picks.result, width=3, start=column, stop=column + 1)

    image, table = None, outputs[part.tensor] if (part := scores or boxes) else np.empty(0)
    if observation.images > 1 and not (table.ndim > 1 and len(table) == observation.images):
        image = next((each for each, shown in whole.items() if np.array_equal(shown, kept.picks[:, 0])), None)
        image = image or from_node(0, "which image each detection belongs to")
    labels = {each: shown for each, shown in whole.items() if each != image}
    classes = Columns.parse(given.classes, 1, outputs, "classes") if given.classes else _classes(labels, kept)
    if classes is None and observation.classes > 1:
        classes = from_node(1, "the detections' classes")
    if scores is None and (picks is None or len(source) > len(observation.picks)):
        raise InputError("the model's outputs do not show the detections' scores. Name their column with scores.")

    shown_scores = scores.of(outputs)[used, 0] if scores else observation.scores
    limits = [limit for values, limit in observation.filters if np.isin(shown_scores, values).all()]
    reading = DetectionColumns(
        boxes=boxes,
        box_format=box_format,
        scores=scores,
        classes=classes,
        image=image,
        images=None if observation.dynamic and observation.images > 1 else observation.images,
        first_image_only=observation.dynamic and observation.images == 1,
        picks=picks,
        score_threshold=max(limits + ([] if threshold is None else [threshold]), default=None),
    )
    return Found(reading, observation, [each for each in columns if each not in whole and each != classes])


def _scores(
    outputs: Tensors, observation: Observation, given: Given, threshold: float | None
) -> tuple[Columns | None, Array, float | None]:
    """The column of scores, each of its rows' place in what the node kept, and the threshold on that scale."""
    named = Columns.parse(given.scores, 1, outputs, "scores") if given.scores else None
    for column in [named] if named else _every_column(outputs):
        shown = column.of(outputs)[:, 0]
        if (source := _sources(shown, observation.scores)) is not None:
            return column, source, threshold
        if (source := _sources(shown, expit(observation.scores))) is not None:
            return column, source, None if threshold is None else float(expit(threshold))
    # The rows are taken to be in the node's order.
    tables = [each.size // each.shape[-1] for each in outputs.values() if each.ndim > 1 and each.shape[-1] > 3]
    rows = np.arange(len(named.of(outputs)) if named else min([*tables, len(observation.picks)]))
    return named, np.where(rows < len(observation.picks), rows, -1), None if named else threshold


def _every_column(outputs: Tensors) -> list[Columns]:
    """Of each output as a table and as one list, longest first."""
    widths = [(name, width) for name, values in outputs.items() if values.size for width in {1, *values.shape[-1:]}]
    widths.sort(key=lambda pair: -outputs[pair[0]].size // pair[1])
    return [Columns(tensor=name, width=width, start=at, stop=at + 1) for name, width in widths for at in range(width)]


def _with_rows(outputs: Tensors, rows: int) -> Iterator[Columns]:
    for name, values in outputs.items():
        width, rest = divmod(values.size, max(rows, 1))
        if width and not rest:
            yield from (Columns(tensor=name, width=width, start=at, stop=at + 1) for at in range(width))
        elif values.dtype.kind == "f" and (values % 1).any():
            raise InputError(f'output "{name}" follows the NMS, but has no row for each detection.')


def _sources(shown: Array, kept: Array) -> Array | None:
    """Each row's place among the `kept` scores, or -1 for padding. `None` unless `shown` holds those scores."""
    used = (shown != 0) & (shown != -1)
    if shown.dtype.kind != "f" or not used.any() or not kept.size:
        return None
    order = np.argsort(kept, kind="stable")
    slack = 1e-3 if shown.dtype.itemsize == 2 else 1e-6
    source = order[np.searchsorted(kept[order], shown - slack * np.abs(shown)).clip(max=len(kept) - 1)]
    if len(shown) == len(kept) and np.allclose(shown, kept, rtol=slack, atol=0):
        source = np.arange(len(kept))  # which also settles equal scores
    return np.where(used, source, -1) if np.allclose(shown[used], kept[source[used]], rtol=2 * slack, atol=0) else None


def _boxes(
    columns: list[Columns], outputs: Tensors, used: Array, kept: Observation, given: Given
) -> tuple[Columns | None, BoxFormat]:
    if given.boxes:
        windows = [Columns.parse(given.boxes, 4, outputs, "boxes")]
        if given.box_format:
            return windows[0], given.box_format
    else:
        windows = [
            first.model_copy(update={"stop": last.stop})
            for first, last in zip(columns, columns[3:], strict=False)
            if first.tensor == last.tensor and last.stop == first.start + 4
        ]
    fits = [(*_fit(window.of(outputs)[used].astype(np.float64), kept), window) for window in windows if used.any()]
    if fits and (best := max(fits, key=lambda fit: fit[0]))[0] >= _ENOUGH:
        return best[2], given.box_format or best[1]
    if given.boxes:
        raise InputError(f'cannot tell whether "{given.boxes}" holds corners or sizes. Set box_format.')
    return None, "corners"


def _fit(boxes: Array, kept: Observation) -> tuple[float, BoxFormat]:
    """The share of `boxes` that are a rescaled copy of those that the node saw, and in which format."""
    at_limit = ((boxes == limit) & ((boxes == limit).sum(axis=0) > 1) for limit in (boxes.min(0), boxes.max(0)))
    clipped = np.where(np.logical_or(*at_limit) & (np.ptp(boxes, axis=0) > 0), np.nan, boxes)
    fits: list[tuple[float, BoxFormat]] = []
    for seen in (kept.corners, kept.corners[:, [1, 0, 3, 2]]):
        low, sizes = seen[:, :2], seen[:, 2:] - seen[:, :2]
        with np.errstate(all="ignore"):
            fits.append((_steady((clipped[:, 2:] - clipped[:, :2]) / sizes, kept.picks[:, 0])[0], "corners"))
            share, gain = _steady(boxes[:, 2:] / sizes, kept.picks[:, 0])
            # What is left of a place after the rescale is a shift, which repeats within a class.
            repeats = [_repeats(boxes[:, 0] / gain[:, 0] - start[:, 0]) for start in (low + sizes / 2, low)]
        fits.append((share, "corner_size" if repeats[1] < repeats[0] else "centre"))
    return max(fits, key=lambda fit: fit[0])


def _steady(ratios: Array, image: Array) -> tuple[float, Array]:
    """The share of the known `[M,2]` ratios that are their image's usual one, on the worse axis, and those."""
    usual, known = np.full_like(ratios, np.nan), np.isfinite(ratios)
    for slot, axis in product(np.unique(image), (0, 1)):
        own = ratios[(image == slot) & known[:, axis] & (ratios[:, axis] > 0), axis]
        usual[image == slot, axis] = np.median(own) if len(own) > 2 else np.nan
    return float(((np.abs(ratios / usual - 1) < 0.02).sum(axis=0) / known.sum(axis=0).clip(min=1)).min()), usual


def _repeats(shifts: Array) -> float:
    """The usual distance from a value to the next."""
    return float(np.median(np.diff(np.sort(shifts)))) if len(shifts) > 1 else 0.0


def _classes(whole: dict[Columns, Array], kept: Observation) -> Columns | None:
    """Of the columns of whole numbers, one that varies or else the last: an image's index comes first."""
    others = [each for each, shown in whole.items() if not np.array_equal(shown, kept.picks[:, 2])]
    varying = [each for each in others if np.ptp(whole[each])]
    if len(varying) > 1 and not all(np.array_equal(whole[each], whole[varying[0]]) for each in varying):
        raise InputError(f"cannot tell which of {' and '.join(map(str, varying))} holds the classes. Set classes.")
    if varying:
        return varying[0]
    shows_one_class = kept.classes == 1 or not np.ptp(kept.picks[:, 1])
    return others[-1] if others and shows_one_class else None
