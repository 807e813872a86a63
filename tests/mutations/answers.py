"""Whether a fault changed what a user would read from the outputs. This shares no code with `check`."""

import itertools

import numpy as np


def changed(kind, feeds, clean, faulty):
    """Each is a list of tensors by name, one for each batch."""
    if kind in ("class map", "tokens"):
        before, after = ([next(iter(outputs.values())) for outputs in side] for side in (clean, faulty))
        return _class_lost(before, after) if kind == "class map" else any(map(_real_tokens, feeds, before, after))
    if kind in _BY_BATCH:
        before, after = ([next(iter(outputs.values())) for outputs in side] for side in (clean, faulty))
        return bool(_BY_BATCH[kind](feeds, before, after))
    rule = {"classifier": _top_class, "embedding": _direction, "tensor": _column, "raw head": _head}.get(kind)
    if rule is None:
        return any(map(_detections, clean, faulty))
    before, after = (np.concatenate([next(iter(o.values())) for o in side], dtype=float) for side in (clean, faulty))
    return bool(rule(before, after))


def _class_lost(before, after):
    """A batch changes in a twentieth of its pixels, or a class of 16 pixels or more loses half of them."""
    if any(np.mean(one != other) > 0.05 for one, other in zip(before, after, strict=True)):
        return True
    before, after = (np.concatenate([batch.ravel() for batch in side]) for side in (before, after))
    sizes = np.bincount(before)
    return bool(((sizes >= 16) & (np.bincount(before, before != after) > sizes / 2)).any())


def _segments(feeds, before, after):
    return _class_lost(*([batch.argmax(axis=1) for batch in side] for side in (before, after)))


def _picture(feeds, before, after):
    """Some row or column is off by a tenth of the picture's root mean square."""
    lines = (
        (np.mean((b - a) ** 2, axis), np.mean(a**2)) for a, b in zip(before, after, strict=True) for axis in (-1, -2)
    )
    return any(errors.max() > 0.1**2 * size for errors, size in lines)


def _tags(feeds, before, after):
    real = (one["attention_mask"] == 1 for one in feeds)
    return any(_top_class(a[kept], b[kept]) for a, b, kept in zip(before, after, real, strict=True))


def _scores(feeds, before, after):
    """One moves by a tenth of the deviation of all."""
    before, after = np.concatenate(before), np.concatenate(after)
    return np.abs(after - before).max() > 0.1 * before.std()


def _texts(feeds, before, after):
    """A text changes, and not only by near ties. Class 0 is the blank."""

    def text(scores):
        return [index for index, _ in itertools.groupby(scores.argmax(axis=1)) if index]

    pairs = (pair for a, b in zip(before, after, strict=True) for pair in zip(a, b, strict=True))
    return any(text(a) != text(b) and _top_class(a, b) for a, b in pairs)


_BY_BATCH = {"segmenter": _segments, "picture": _picture, "entities": _tags, "score": _scores, "transcript": _texts}


def _real_tokens(feeds, before, after):
    real = feeds["attention_mask"] == 1
    return bool(np.linalg.norm((after - before)[real]) > 0.05 * np.linalg.norm(before[real]))


def _top_class(before, after):
    """Another class wins, over one that led it by 0.25 in the logits."""
    return (before.max(axis=1) - before[np.arange(len(after)), after.argmax(axis=1)] > 0.25).any()


def _direction(before, after):
    lengths = np.linalg.norm(before, axis=1) * np.linalg.norm(after, axis=1)
    return ((before * after).sum(axis=1) < 0.999 * lengths).any()


def _column(before, after):
    return (np.linalg.norm(after - before, axis=0) > 0.05 * np.linalg.norm(before, axis=0)).any()


def _head(before, after):
    """A score above 0.25 changes by 0.05, or those boxes move by 1.5% of their size."""
    scores = [side[..., 5:] * side[..., 4:5] for side in (before, after)]
    counts = np.maximum(*scores) > 0.25
    rows = counts.any(axis=-1)
    moves = np.abs(after - before)[rows][:, :4] / np.tile(before[rows][:, 2:4], 2)
    return (np.abs(scores[0] - scores[1])[counts] > 0.05).any() or np.median(moves.max(axis=1)) > 0.015


def _detections(before, after):
    """Likewise, or a mask changes on a fifth of its pixels, a keypoint by 5% of its box, or an angle by 0.04."""
    moves = []
    for first, second in ((before, after), (after, before)):
        for image, row in np.argwhere(first["detection_scores"] > 0.3):
            ours, theirs = ({name: v[image] for name, v in side.items() if v.ndim > 1} for side in (first, second))
            box = ours["detection_boxes"][row]
            size = np.abs(box[2:] - box[:2]) + 1e-6
            gaps = (np.abs(theirs["detection_boxes"] - box) / np.tile(size, 2)).max(axis=1)
            gaps[theirs["detection_classes"] != ours["detection_classes"][row]] = np.inf
            twin = gaps.argmin()
            moves.append(gaps[twin])
            pairs = {
                name.removeprefix("detection_"): (ours[name][row], theirs[name][twin])
                for name in ours
                if name != "num_detections"
            }
            if gaps[twin] > 0.5 or _differ(pairs, np.linalg.norm(size)):
                return True
    return bool(moves) and np.median(moves) > 0.015


def _differ(pairs, diagonal):
    rules = {
        "scores": lambda a, b: abs(a - b) > 0.05,
        "masks": lambda a, b: np.sum((a > 0) != (b > 0)) > max(0.2 * np.sum(a > 0), 8),
        "keypoints": lambda a, b: np.abs(a - b)[:, :2].max() > 0.05 * diagonal,
        "angles": lambda a, b: abs(np.sin(a - b)) > 0.04,
    }
    return any(rules[name](*pair) for name, pair in pairs.items() if name in rules)
