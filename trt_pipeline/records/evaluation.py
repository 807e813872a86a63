"""Accuracy on labelled data."""

from __future__ import annotations

from trt_pipeline.records.metrics import allowed_drop, drop, metric_label
from trt_pipeline.schema import Record

Metrics = dict[str, float]
#: With no `max_drop`, a drop beyond this fails unless its interval says that it may be noise.
DEFAULT_MAX_DROP = 0.01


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
    """The metrics are those of the output's kind, such as `map`, `top1`, `miou`, `psnr`, `f1`, `ndcg` or `wer`."""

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
    """How much worse the final graph's main metric is than the reference's. For perplexity, as a share of that."""
    drop_interval: tuple[float, float]
    """Its 95% interval, by a paired bootstrap over the samples."""
    engine_drop_interval: tuple[float, float] | None = None
    """Likewise for the engine, where the default limit needs it."""
    max_drop: float | None = None
    """The recipe's. If it is null, a drop of more than 0.01 fails where its interval is above 0."""
    worst_classes: list[ClassScore] = []
    changed: list[ChangedSample] = []
    """The samples whose answers changed most."""
    better_preprocessing: str | None = None
    """The keys under `samples` with which the FP32 model scores far better, if there are any. The stage then fails."""
    warnings: list[str] = []

    @property
    def summary(self) -> str:
        lost, low, high = (round(value, 4) + 0.0 for value in (self.drop, *self.drop_interval))  # never -0.0000
        return (
            f"{self.samples:,} samples, {metric_label(self.metric)} {self.final[self.metric]:.4f} against "
            f"{self.reference[self.metric]:.4f} in FP32, a drop of {lost:.4f} (95%: {low:.4f} to {high:.4f})"
        )

    @property
    def limit(self) -> str:
        condition = " if its interval is above 0" if self.max_drop is None else ""
        return f"A drop of more than {self._allowed:g} fails{condition}."

    @property
    def _allowed(self) -> float:
        return allowed_drop(self.metric, DEFAULT_MAX_DROP if self.max_drop is None else self.max_drop)

    def exceeds_limit(self, metrics: Metrics) -> bool:
        return drop(self.metric, self.reference[self.metric], metrics[self.metric]) > self._allowed + 1e-9

    def excessive_drop(self, what: str, metrics: Metrics, interval: tuple[float, float] | None = None) -> str:
        """Empty unless `metrics`, whose drop has this `interval`, fall further than is allowed."""
        may_be_noise = interval is not None and interval[0] <= 0
        if not self.exceeds_limit(metrics) or (self.max_drop is None and may_be_noise):
            return ""
        limit = f"{self._allowed:g} dB" if self.metric == "psnr" else f"{self._allowed:g}"
        if self.max_drop is None:
            limit += " by default"
        sentences = [
            f"{what} has {metric_label(self.metric)} {metrics[self.metric]:.4f} against "
            f"{self.reference[self.metric]:.4f} in FP32, a drop of more than evaluate.max_drop, which is {limit}."
        ]
        if interval:
            sentences.append(f"The drop's 95% interval is {interval[0]:.4f} to {interval[1]:.4f}.")
        if may_be_noise:
            sentences.append("That may be the noise of a small set.")
        return " ".join(sentences)
