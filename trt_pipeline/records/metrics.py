"""The metrics on labelled data: what each is called, and what counts as a drop in it."""

from __future__ import annotations

from typing import TypeVar

from trt_pipeline.shapes import Array

_LABELS = {"miou": "mIoU", "psnr": "PSNR", "f1": "F1", "ndcg": "nDCG@10", "wer": "WER", "cer": "CER"}
#: Lower is better in these.
_ERROR_RATES = ("wer", "cer")
#: PSNR is in decibels, where a tenth matters about as much as a point does in a share.
_DECIBELS_FOR_A_SHARE = 10

Score = TypeVar("Score", float, Array)


def metric_label(name: str) -> str:
    """`mask_map50` is "mask mAP50", and `top1` is "top-1"."""
    return _LABELS.get(name) or name.replace("_", " ").replace("map", "mAP").replace("top", "top-")


def drop(name: str, before: Score, after: Score) -> Score:
    """How much worse `after` is. A rise in an error rate counts as a drop, and perplexity's is a ratio."""
    if name == "perplexity":
        return after / before - 1
    return after - before if name in _ERROR_RATES else before - after


def allowed_drop(name: str, max_drop: float) -> float:
    """A recipe's or a gate's limit, in the units of `drop`."""
    return max_drop * _DECIBELS_FOR_A_SHARE if name == "psnr" else max_drop


def worst_allowed(name: str, before: float, max_drop: float) -> float:
    """The score that has dropped by just the limit."""
    if name == "perplexity":
        return before * (1 + max_drop)
    return before + max_drop if name in _ERROR_RATES else max(before - allowed_drop(name, max_drop), 0)


def as_share(name: str, score: float) -> float | None:
    """From 0 for all wrong to 1 for all right, if the metric has such ends."""
    if name in ("psnr", "perplexity"):
        return None
    return max(1 - score, 0) if name in _ERROR_RATES else score
