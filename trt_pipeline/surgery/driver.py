"""Running passes in order, each under the same rules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError, PipelineError
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, dependencies
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.surgery import Outcome, PassRecord
from trt_pipeline.signature.passes import after_pass
from trt_pipeline.signature.reading import read_signature
from trt_pipeline.surgery.contract import Context, Evaluate
from trt_pipeline.surgery.registry import Step, find_pass


@dataclass(frozen=True)
class Surgery:
    records: list[PassRecord]
    #: Of the graph after the last pass.
    signature: Signature


def run_passes(model: Model, steps: Sequence[Step], context: Context, taps: Iterable[str] = ()) -> Surgery:
    """Apply `steps` to `model` in place. Each record lists which of the `taps` its pass absorbed."""
    records: list[PassRecord] = []
    infer_shapes(model)
    signature = context.signature if context.signature.outputs else read_signature(model, context.samples)
    alive = {tap: tap for tap in taps}
    for position, step in enumerate(steps):
        try:
            outcome = find_pass(step.name).apply(model, step.options, replace(context, signature=signature))
            _check_count(step, outcome)
            model.tidy()
            _check_connected(model)
            infer_shapes(model)
            signature = after_pass(signature, outcome, model, context.samples)
        except PipelineError as error:
            raise type(error)(f"{step.name}: {error}", key=("surgery", position, *error.key)) from error
        tensors = model.tensors()
        alive = {tap: outcome.renamed.get(name, name) for tap, name in alive.items()}
        absorbed = [tap for tap, name in alive.items() if name not in tensors]
        alive = {tap: name for tap, name in alive.items() if name in tensors}
        records.append(PassRecord(name=step.name, absorbed=absorbed, **dict(outcome)))
    return Surgery(records, signature)


def final_names(steps: Sequence[Step], names: Iterable[str]) -> dict[str, str]:
    """What these tensors are called after the `rename` passes among `steps`."""
    found = {name: name for name in names}
    for step in steps:
        if step.name == "rename":
            found = {first: dict(step.options)["names"].get(name, name) for first, name in found.items()}
    return found


def check_backend_limits(steps: Sequence[Step], backend: Backend) -> None:
    for position, step in enumerate(steps):
        limit = find_pass(step.name).backend_limit
        if limit and (problem := limit(step.options, backend)):
            raise InputError(problem, key=("surgery", position))


def compose_reference(steps: Sequence[Step], records: Sequence[Outcome], original: Evaluate) -> Evaluate:
    """What the edited graph should compute, worked out from the original graph alone."""
    evaluate = original
    for step, record in zip(steps, records, strict=True):
        found = find_pass(step.name)
        if found.reference:
            details = found.details.model_validate(record.details) if found.details else record.details
            evaluate = found.reference(step.options, details, evaluate)
    return evaluate


def _check_count(step: Step, outcome: Outcome) -> None:
    count, expected = len(outcome.rewrote), step.options.expect
    looks_for = find_pass(step.name).looks_for
    if count == expected or (expected is None and (count or not looks_for)):
        return
    if expected is None:
        message = f"found no {looks_for}."
        advice = "Remove the pass, or set expect: 0 if finding nothing is fine."
    else:
        message, advice = (
            f"made {count} rewrites, but expect is {expected}.",
            "Correct the model or the count.",
        )
    near = "".join(f'\n  nearly: "{refusal.node}": {refusal.reason}' for refusal in outcome.declined[:5])
    raise InputError(f"{message} {advice}{near}")


def _check_connected(model: Model) -> None:
    graph = model.graph
    defined = {id(tensor) for tensor in graph.inputs}
    defined.update(id(tensor) for node in graph.nodes for tensor in node.outputs)
    for tensor in (*(tensor for node in graph.nodes for tensor in dependencies(node)), *graph.outputs):
        if id(tensor) not in defined and not isinstance(tensor, gs.Constant):
            raise PipelineError(f'left tensor "{tensor.name}" without a producer. This is a fault in the pass.')
