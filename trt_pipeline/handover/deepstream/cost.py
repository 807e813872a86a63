"""What nvinfer's own resize and padding cost on the bundle's labelled data."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trt_pipeline import progress
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.check.run import adapt
from trt_pipeline.graph.model import Model
from trt_pipeline.handover.deepstream.nvinfer import Frontend
from trt_pipeline.inputs.image.files import read_image
from trt_pipeline.oracle.session import Session
from trt_pipeline.pipeline.evaluate_stage import bundle_evaluator, labelled_data
from trt_pipeline.records.metrics import drop, metric_label
from trt_pipeline.tasks.rows import Row, rows_of
from trt_pipeline.tasks.scoring import drop_interval


@dataclass(frozen=True)
class Cost:
    metric: str
    samples: int
    #: The score with photos prepared as the recipe says, and as nvinfer does.
    recipe: float
    nvinfer: float
    #: The 95% interval of the drop, by a paired bootstrap.
    interval: tuple[float, float]

    def __str__(self) -> str:
        lost = drop(self.metric, self.recipe, self.nvinfer)
        return (
            f"On {self.samples:,} labelled photos, {metric_label(self.metric)} is {self.nvinfer:.4f} with nvinfer's "
            f"resize and {self.recipe:.4f} with the recipe's, a drop of {lost:.4f} "
            f"(95%: {self.interval[0]:.4f} to {self.interval[1]:.4f})."
        )


def measure_cost(bundle: Bundle, final: Model, written: Model, frontend: Frontend) -> Cost | str:
    """The cost, or why it cannot be measured."""
    if not bundle.manifest.evaluation:
        return "the recipe has no evaluate section"
    if isinstance(options := labelled_data(bundle), str):
        return options
    evaluator, reference, subject = bundle_evaluator(options, bundle), Session(final), Session(written)
    before = evaluator.score(lambda feeds: rows_of(feeds, reference.run(adapt(feeds, final)), bundle.batch_axes))

    ((name, meaning),), labels, after = bundle.signature.inputs.items(), evaluator.data.labels, evaluator.scorer()
    rows = max(meaning.shape[0], 1)
    for sample in progress.track(labels.samples, "scoring with nvinfer's resize"):
        assert sample.path
        photo = read_image(sample.path, evaluator.data.samples.inputs.options.pixel_range)
        values, placement = frontend.prepare(np.asarray(photo))
        outputs, placed = subject.run({name: np.stack([values] * rows)}), replace(sample, placement=placement)
        after.add(labels.truth(placed), Row(outputs, 0, rows).answer(evaluator.task, placed))
    main, count = before.main, len(labels.samples)
    return Cost(main, count, before.metrics()[main], after.metrics()[main], drop_interval(before, after, count))
