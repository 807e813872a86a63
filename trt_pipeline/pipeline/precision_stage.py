"""The `precision` stage."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trt_pipeline.check.reference import Reference, blaming_shapes
from trt_pipeline.graph.io import save_model
from trt_pipeline.graph.model import Model
from trt_pipeline.ops import with_tensorrt_hints
from trt_pipeline.pipeline.graph_stages import Edited
from trt_pipeline.pipeline.job import Done, Graph, Job, graph_path, passed
from trt_pipeline.precision.judge import Goal
from trt_pipeline.records.precision import PrecisionRecord
from trt_pipeline.samples.cases import Batches, Case


def precision(job: Job, edited: Edited, *, every_case: bool = False) -> Done[Graph]:
    """Unless `every_case` is set, this tries the batches that are cheap, and leaves the others to `check`."""
    options, reference, made = job.recipe.precision, edited.reference, []
    narrows = options.type != "fp32"
    inputs = edited.reference_inputs() if narrows else {}

    def produce(folder: Path) -> PrecisionRecord:
        model, record = _lower(edited.graph.load(), reference, every_case)
        made.append(with_tensorrt_hints(model))
        save_model(made[0], graph_path(folder, "precision"))
        return record

    key = (edited.key if narrows else {"graph": edited.graph.files}) | {"options": options, "inputs": inputs}
    result = job.cached("precision", key | {"every_case": every_case}, PrecisionRecord, produce)
    record = result.record
    summary = f"{record.type}: {record.weight_coverage:.1%} of weights, {record.node_coverage:.0%} of nodes"
    graph = Graph(graph_path(job.folder, "precision"), result.files, *made)
    return Done(
        passed(result, summary if narrows else "left as it is"), graph, {"precision": record}, result.files, inputs
    )


def _lower(model: Model, reference: Reference, every_case: bool) -> tuple[Model, PrecisionRecord]:
    from trt_pipeline.precision.lower import describe_precision, lower_precision

    options = reference.recipe.precision
    if options.type == "fp32":
        return model, describe_precision(model, options.type)
    cases = reference.cases if every_case else reference.cheap_cases
    with blaming_shapes(cases[0]):
        return lower_precision(model, options, float_goal(reference, cases))


def float_goal(reference: Reference, cases: Sequence[Case]) -> Goal:
    return Goal(
        batches=Batches(cases, reference.samples),
        criteria=reference.criteria,
        exact_outputs=reference.promises.exact_outputs,
        expected=reference.expected,
        threads=reference.recipe.check.threads,
    )
