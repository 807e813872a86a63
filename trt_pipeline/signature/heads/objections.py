"""What the samples say against the way that a pass has read a head."""

from __future__ import annotations

import numpy as np

from trt_pipeline.errors import quoted
from trt_pipeline.records.head import Head
from trt_pipeline.shapes import Array
from trt_pipeline.signature.heads.boxes import NORMALISED, are_normalised
from trt_pipeline.tasks.detection.head import head_extras


def against_labels(head: Head, table: Array) -> str:
    if head.labelled and (np.nan_to_num(table[..., 5]) % 1).any():
        problem = f'the sixth column of "{head.tensors[-1]}" does not hold class labels.'
        return f"{problem} Set labelled: false if it holds scores."
    return ""


def against_keypoints(head: Head, table: Array) -> str:
    if head.normalised and head.keypoint_shape and not are_normalised(head_extras(head, table, None)[..., :2]):
        return "the boxes are fractions of the image, but the keypoints are not. Remove image_size."
    return ""


def against_scores(head: Head, table: Array) -> str:
    if head.activation != "none" or "activation" in head.because:
        return ""
    scores = table[..., 4 : head.score_channels.stop]
    low, high = np.fmin.reduce(scores, None, initial=0), np.fmax.reduce(scores, None, initial=0)
    # Scores that merely stray below zero, as quantised ones do, are under the threshold anyway.
    if low >= -0.25 and high <= 1 + 1e-3:
        return ""
    return (
        f"the scores in {quoted(head.tensors[1:2] or head.tensors)} run from {low:.3g} to {high:.3g}, "
        "not from 0 to 1. Set activation if they are logits, or to none to take them as they are. "
        "Otherwise check which channels are scores."
    )


def against_dropping(head: Head, table: Array) -> str:
    """A rotated box without its angle is a wrong one."""
    drops_one = head.extras == "none" and head.score_channels.stop == table.shape[2] - 1
    if drops_one and table.shape[1] > 1 and np.abs(table[..., -1]).max() <= 2 * np.pi:
        problem = f'"{head.tensors[-1]}" has one channel after its scores, which may be an angle.'
        return f"{problem} Set extras to angles, or to none to drop it."
    return ""


def cannot_be_pixels(boxes: Array) -> bool:
    return bool(0 < np.abs(boxes).max(initial=0) <= NORMALISED)
