"""`prune`: keep only the part of the graph between the chosen inputs and outputs."""

from __future__ import annotations

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.graph.extract import extract
from trt_pipeline.graph.model import Model
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.surgery.contract import Context, Pass, PassOptions


class PruneOptions(PassOptions):
    inputs: list[str] = []
    """Tensors to take as inputs rather than compute. The model's own inputs stay while they are needed."""
    outputs: list[str] = []
    """The new outputs, in order. By default the model's own."""


def apply(model: Model, options: PruneOptions, context: Context) -> Outcome:
    part = extract(model, options.inputs, options.outputs)
    was, now = model.graph, part.graph
    kept = [tensor.name for tensor in now.inputs]
    if idle := [name for name in options.inputs if name not in kept]:
        raise InputError(
            f"no output depends on {quoted(idle)}. Leave it out of the inputs, or choose other outputs.",
            key=("inputs",),
        )
    old_inputs = [tensor.name for tensor in was.inputs]
    rewrote = [Rewrite(node=name, description="is an input") for name in dict.fromkeys(options.inputs)]
    rewrote += [Rewrite(node=name, description="is an output") for name in dict.fromkeys(options.outputs)]
    rewrote += [Rewrite(node=name, description="removed this unused input") for name in old_inputs if name not in kept]
    notes = [
        f'the shape of input "{tensor.name}" cannot be inferred. Give it with set_input_shapes'
        for tensor in now.inputs
        if tensor.shape is None
    ]
    if set(kept) - set(old_inputs) and (left := set(kept) - set(options.inputs)):
        notes.append(f"the outputs still need {quoted(sorted(left))}")
    model.graph = now
    return Outcome(rewrote=rewrote, notes=notes, details={"removed_nodes": len(was.nodes) - len(now.nodes)})


# It needs no reference: the original graph is fed and read at the same tensors.
PASS = Pass(PruneOptions, apply, looks_for="unused input, and was given no inputs or outputs to cut at")
