"""The inputs that the recipe's `state` feeds from outputs."""

from __future__ import annotations

from collections.abc import Mapping

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.records.signature import STATE, InputMeaning, Signature
from trt_pipeline.shapes import format_shape
from trt_pipeline.signature.evidence import InputEvidence
from trt_pipeline.text import wildcard_matches


def recognise(evidence: InputEvidence, known: Mapping[str, InputMeaning]) -> dict[str, InputMeaning]:
    inputs, outputs = (
        {evidence.final_name(tensor.name): tensor.name for tensor in tensors}
        for tensors in (evidence.model.graph.inputs, evidence.model.graph.outputs)
    )
    found = {}
    for pattern, replacement in evidence.state.items():
        if not (matches := wildcard_matches(pattern, inputs)):
            raise InputError(f'the model has no input "{pattern}". {suggest(pattern, inputs)}', key=("state", pattern))
        for name, part in matches.items():
            if (output := replacement.replace("*", part)) not in outputs:
                raise InputError(
                    f'the model has no output "{output}". {suggest(output, outputs)}', key=("state", pattern)
                )
            update = {"kind": STATE, "settings": {"output": outputs[output]}, "because": f'"{output}" feeds it'}
            found[inputs[name]] = known[inputs[name]].model_copy(update=update)
    return found


def require_sound_state(signature: Signature) -> None:
    """Of the graph after surgery."""
    for name, output in signature.state.items():
        taken, given = signature.inputs[name], signature.outputs.get(output)
        if given is None:
            raise InputError(f'a pass removed "{output}", which feeds the state "{name}". Keep it.', key=("state",))
        sizes = zip(taken.shape, given.shape, strict=False)
        if (
            taken.dtype != given.dtype
            or len(given.shape) not in (0, len(taken.shape))
            or any(-1 != a != b != -1 for a, b in sizes)
        ):
            sides = (f"{one.dtype} {format_shape(one.shape)}" for one in (given, taken))
            message = f'"{output}" is {next(sides)}, so it cannot feed "{name}", which is {next(sides)}.'
            raise InputError(message, key=("state",))
        if any(
            size == -1 for axis, size in enumerate(taken.shape) if axis not in (taken.batch_axis, taken.grows_along)
        ):
            raise InputError(
                f'the state "{name}" is {format_shape(taken.shape)}, so the size that it starts with is not known. '
                "Fix its axes with the set_input_shapes pass, apart from the batch and one that grows.",
                key=("state",),
            )
