"""The NMS contract that every method, the numpy reference and the CUDA kernel share."""

from __future__ import annotations

from dataclasses import dataclass

PADDED_OUTPUTS = ("num_detections", "detection_boxes", "detection_scores", "detection_classes")
FLAT_OUTPUTS = ("batch_indices", "boxes", "scores", "classes")


@dataclass(frozen=True)
class NmsSettings:
    """Exact greedy NMS in FP32.

    Candidates are pairs of box and class that score above `score_threshold`: each box's best class, or all
    of them with `multi_label`. They are taken by score, then box index, then class, up to any `max_candidates`.
    Each survivor suppresses later ones whose IoU with it is above `iou_threshold`. `max_per_class` and
    then `max_detections` cut the list of survivors. NaN is never a candidate, and a box with NaN for
    some of its classes may be lost.

    Boxes that have angles follow Ultralytics instead: overlap is ProbIoU, and every candidate suppresses
    later ones, whether it survives or not.
    """

    score_threshold: float
    iou_threshold: float
    max_detections: int
    max_candidates: int | None = None
    max_per_class: int | None = None
    class_agnostic: bool = False
    multi_label: bool = False

    def most_detections(self, classes: int | None) -> int:
        """The count at which an image's output is full."""
        if self.max_per_class and classes:
            return min(self.max_detections, self.max_per_class * classes)
        return self.max_detections
