"""Whether the top class of some scores is the reference's, or nearly ties with it."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from trt_pipeline.shapes import Array

#: Masked logits lie at or below this.
MASKED = -1e4
#: Within a single class, no wider a tie is excused than FP16's.
_WIDEST_CLASS_TIE = 1e-2


def leads(scores: Array) -> Array:
    """How far the top class lies above the mean of all. Classes are along the last axis."""
    live = scores > MASKED
    means = scores.sum(axis=-1, where=live, dtype=np.float64) / np.maximum(live.sum(axis=-1), 1)
    return np.asarray(np.maximum(scores.max(axis=-1) - means, 0))


def typical_lead(scores: Array) -> float:
    return float(f"{np.nan_to_num(leads(scores)).mean():.3g}")


def are_probabilities(scores: Array) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(axis=-1, dtype=np.float64), 1, atol=1e-2))


def as_probabilities(scores: Array) -> Array:
    """Through a softmax, unless they have been."""
    if are_probabilities(scores):
        return scores
    with np.errstate(invalid="ignore"):
        return np.asarray(softmax(scores.astype(np.float64), axis=-1))


def margins(scores: Array) -> Array:
    """The widest `Tolerance.tie` at which each top class is still no near tie. The first axis counts samples."""
    second, first = np.moveaxis(np.partition(scores, -2, axis=-1)[..., -2:], -1, 0)
    own = leads(scores)
    typical = own.mean(axis=tuple(range(1, own.ndim)), keepdims=True)
    return np.asarray((first - second) / np.maximum(2 * np.maximum(own, typical), 1e-30), np.float16)


def among(scores: Array, real: Array | None) -> Array:
    """The scores with their padding masked, so that it neither wins nor adds to a lead."""
    return scores if real is None else np.where(real, scores.astype(np.float32), -np.inf)


def lost_answers(wanted: Array, got: Array, tie: float, lead: float) -> tuple[Array, Array]:
    """Where the top class is lost by more than a near tie: as the share of all counts it, and as each class does."""
    wanted = np.nan_to_num(wanted.astype(np.float32, copy=False), posinf=1e30, neginf=-1e30)
    chosen = np.take_along_axis(wanted, got.argmax(axis=-1)[..., None], axis=-1)[..., 0]
    behind = wanted.max(axis=-1).astype(np.float64) - chosen
    scale = 2 * np.maximum(leads(wanted), lead)  # each of two tied classes may be off by the limit
    return behind > scale * tie, behind > scale * min(tie, _WIDEST_CLASS_TIE)
