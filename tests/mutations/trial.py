"""Planting a fault in a recipe's final graph, and giving that graph to the real `check`."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.mutations.answers import changed
from tests.mutations.faults import FAULTS, PART_FAULTS
from trt_pipeline import load_recipe
from trt_pipeline.check.quantised import quantised_limits
from trt_pipeline.check.run import Golden, Subject, check_graphs, runner
from trt_pipeline.pipeline import graph_stages
from trt_pipeline.pipeline.job import Job
from trt_pipeline.pipeline.precision_stage import precision


@dataclass(frozen=True)
class Outcome:
    changed: bool
    caught: bool


class Target:
    """A recipe taken to its final graph. `kind` is what its author knows it to be; `check` is not told."""

    def __init__(self, recipe, kind, folder, overrides=()):
        job = Job(load_recipe(recipe, overrides), folder, None, {})
        edited = graph_stages.surgery(job, graph_stages.export(job).value, will_build=False).value
        self.kind, self.reference, self.model = kind, edited.reference, precision(job, edited).value.load()
        self.quantised = job.recipe.precision.is_quantised
        self.faults = PART_FAULTS if self.quantised else FAULTS
        self.feeds = [case.feeds(self.reference.samples) for case in self.reference.cases]
        self.batch = max(case.slots for case in self.reference.cases)
        self.run = runner(lambda: self.model, None, {})
        self.clean = list(map(self.run, self.feeds))
        self.outputs = self.clean[0]
        detector = kind == "detector"
        self.output = "detection_boxes" if detector else next(iter(self.outputs))
        self.scores = "detection_scores" if detector else self.output
        self.boxes = self.output if detector or kind == "raw head" else None
        self.width = self.outputs[self.output].shape[-1]
        self.classes_seen = self._classes_seen()
        self.classes = max(self.classes_seen) + 1 if detector else self.width - 5 * (kind == "raw head")

    def passes(self, model, run):
        reference = self.reference
        criteria = quantised_limits(reference) if self.quantised else reference.criteria
        subject = Subject("final", model, run, reference.expected, criteria)
        with tempfile.TemporaryDirectory() as folder:
            golden = Golden(subject, reference.expected, reference.criteria)
            return check_graphs(reference, [subject], golden, Path(folder)).failure is None

    def plant(self, fault, seed):
        """`None` if the fault does not apply."""
        model = self.model.copy()
        if fault(model, self, np.random.default_rng(seed)) is False:
            return None
        model.tidy()
        run = runner(lambda: model, None, {})
        caught = not self.passes(model, run)
        faulty = list(map(run, self.feeds))
        assert all(list(outputs) == list(self.outputs) for outputs in faulty), "a graph that runs, not a broken one"
        return Outcome(changed(self.kind, self.feeds, self.clean, faulty), caught)

    def _classes_seen(self):
        """How often the clean graph gives each."""
        seen = Counter()
        for outputs in self.clean:
            values = outputs[self.output]
            if self.kind == "classifier":
                seen.update(values.argmax(axis=1).tolist())
            elif self.kind in ("entities", "transcript"):
                seen.update(values.argmax(axis=2).ravel().tolist())
            elif self.kind == "class map":
                seen.update(dict(zip(*(part.tolist() for part in np.unique(values, return_counts=True)), strict=True)))
            elif self.kind == "raw head":
                seen.update(np.nonzero(values[..., 5:] * values[..., 4:5] > 0.3)[2].tolist())
            elif self.kind == "detector":
                seen.update(outputs["detection_classes"][outputs["detection_scores"] > 0.3].tolist())
        return seen
