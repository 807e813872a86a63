"""Accuracy on labelled data."""

from __future__ import annotations

from trt_pipeline.schema import Record

Metrics = dict[str, float]


class ClassScore(Record):
    name: str
    reference: float
    final: float


class ChangedSample(Record):
    sample: str
    """A photo's name, or a sentence."""
    reference: str
    final: str
    pictures: list[str] = []
    """The reference's answer and the final graph's, drawn. Relative to the bundle."""


class Evaluation(Record):
    """Metrics run from 0 to 1: `map` and `map50`, perhaps also for masks and keypoints, or `top1` and `top5`."""

    metric: str
    """The main one, which `max_drop` applies to."""
    samples: int
    reference: Metrics
    """Of the user's FP32 model."""
    final: Metrics
    """Of the graph that TensorRT is given, run on the CPU."""
    engine: Metrics | None = None
    """Of the engine, once `verify` has run where the data is at hand."""
    drop: float
    """The main metric of the reference, less that of the final graph."""
    drop_interval: tuple[float, float]
    """Its 95% interval, by a paired bootstrap over the samples."""
    max_drop: float | None = None
    worst_classes: list[ClassScore] = []
    changed: list[ChangedSample] = []
    """The samples whose answers changed most."""
    warnings: list[str] = []

    @property
    def summary(self) -> str:
        drop, low, high = (round(value, 4) + 0.0 for value in (self.drop, *self.drop_interval))  # never -0.0000
        return (
            f"{self.samples:,} samples, {metric_label(self.metric)} {self.final[self.metric]:.4f} against "
            f"{self.reference[self.metric]:.4f} in FP32, a drop of {drop:.4f} (95%: {low:.4f} to {high:.4f})"
        )

    def excessive_drop(self, what: str, metrics: Metrics) -> str:
        """Empty unless `metrics` fall further than `max_drop` allows."""
        before, after = self.reference[self.metric], metrics[self.metric]
        if self.max_drop is None or before - after <= self.max_drop + 1e-9:
            return ""
        return (
            f"{what} has {metric_label(self.metric)} {after:.4f} against {before:.4f} in FP32, "
            f"a drop of more than evaluate.max_drop, which is {self.max_drop:g}."
        )


def metric_label(name: str) -> str:
    """`mask_map50` is "mask mAP50", and `top1` is "top-1"."""
    return name.replace("_", " ").replace("map", "mAP").replace("top", "top-")
