"""Whether the top class of some scores is the reference's, or nearly ties with it."""

from __future__ import annotations

import numpy as np

from trt_pipeline.shapes import Array

#: Masked logits lie at or below this.
MASKED = -1e4
#: A loose limit on the error excuses no wider a tie than BF16's, and within a single class than FP16's.
_WIDEST_TIE, _WIDEST_CLASS_TIE = 5e-2, 1e-2


def leads(scores: Array) -> Array:
    """How far the top class lies above the mean of all. Classes are along the last axis."""
    live = scores > MASKED
    means = scores.sum(axis=-1, where=live, dtype=np.float64) / np.maximum(live.sum(axis=-1), 1)
    return np.asarray(np.maximum(scores.max(axis=-1) - means, 0))


def typical_lead(scores: Array) -> float:
    return float(f"{np.nan_to_num(leads(scores)).mean():.3g}")


def are_probabilities(scores: Array) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(axis=-1, dtype=np.float64), 1, atol=1e-2))


def among(scores: Array, real: Array | None) -> Array:
    """The scores with their padding masked, so that it neither wins nor adds to a lead."""
    return scores if real is None else np.where(real, scores.astype(np.float32), -np.inf)


def lost_answers(wanted: Array, got: Array, relative: float | None, lead: float) -> tuple[Array, Array]:
    """Where the top class is lost by more than a near tie: as the share of all counts it, and as each class does."""
    wanted = np.nan_to_num(wanted.astype(np.float32, copy=False), posinf=1e30, neginf=-1e30)
    chosen = np.take_along_axis(wanted, got.argmax(axis=-1)[..., None], axis=-1)[..., 0]
    behind = wanted.max(axis=-1).astype(np.float64) - chosen
    scale = 2 * np.maximum(leads(wanted), lead)  # each of two tied classes may be off by the limit
    relative = relative or _WIDEST_CLASS_TIE
    return behind > scale * min(relative, _WIDEST_TIE), behind > scale * min(relative, _WIDEST_CLASS_TIE)
