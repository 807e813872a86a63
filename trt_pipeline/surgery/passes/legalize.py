"""`legalize`: rewrite what the backend lacks into operators that it has. The rules are in `surgery/legalize/`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_graphsurgeon as gs
from pydantic import JsonValue

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.graph.builder import MIN_OPSET
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.editing import derive_shapes, evaluate_rest, rewire
from trt_pipeline.surgery.legalize.batch_constants import BatchConstant, at_any_batch, free_constants
from trt_pipeline.surgery.legalize.driver import legalize, modernise

#: With no TensorRT on this host, the graph is prepared for the backend that lacks the most.
_STRICTEST = Backend(name="rtx", version="1.7")


class LegalizeOptions(PassOptions):
    constants: dict[str, JsonValue] = {}
    """Inputs to replace with these values, for an input that decides a shape: a number or a list for each."""


class FixedInput(Record):
    dtype: str
    shape: list[int]


class Retyped(Record):
    before: str
    after: str


class Legalized(Record):
    fixed_inputs: dict[str, FixedInput] = {}
    retyped: dict[str, Retyped] = {}
    """The inputs and outputs whose integer type TensorRT lacks."""
    batch_constants: list[BatchConstant] = []
    split_outputs: dict[str, list[str]] = {}
    """The outputs that took the place of each sequence."""


def apply(model: Model, options: LegalizeOptions, context: Context) -> Outcome:
    fixed = dict(_fix_inputs(model, options))
    rewrote = [Rewrite(node=name, description="is now a constant") for name in fixed]
    if fixed:
        derive_shapes(model)
    opset, types = model.opset, _end_types(model)
    if 0 < opset < MIN_OPSET:
        modernise(model)
        rewrote.append(Rewrite(node=model.graph.name, description=f"went from opset {opset} to {model.opset}"))
    constants = list(free_constants(model))
    rewrote += [Rewrite(node=constant.tensor, description="now repeats for any batch") for constant in constants]
    model.tidy()

    changes = legalize(model, context.backend or _STRICTEST)
    retyped = {
        name: Retyped(before=types[name], after=now)
        for name, now in _end_types(model).items()
        if types.get(name, now) != now
    }
    notes = [f'"{name}" is now {change.after}, as TensorRT has no {change.before}' for name, change in retyped.items()]
    notes += [f'the sequence "{name}" is now {quoted(parts)}' for name, parts in changes.split_outputs.items()]
    details = Legalized(
        fixed_inputs=fixed, retyped=retyped, batch_constants=constants, split_outputs=changes.split_outputs
    )
    return Outcome(
        rewrote=rewrote + changes.rewrote,
        declined=changes.declined,
        notes=notes + [rule.cost for rule in changes.rules if rule.cost],
        requantised=any(rule.requantises for rule in changes.rules),
        details=details.model_dump(mode="json"),
    )


def _end_types(model: Model) -> dict[str, str]:
    return {
        spec.name: spec.dtype for spec in specs([*model.graph.inputs, *model.graph.outputs]) if spec.dtype != "unknown"
    }


def _fix_inputs(model: Model, options: LegalizeOptions) -> Iterator[tuple[str, FixedInput]]:
    for name, given in options.constants.items():
        tensor = model.input(name, key=("constants", name))
        values = _fit(given, tensor)
        rewire(tensor, gs.Constant(model.fresh_name(f"{name}/constant"), values))
        model.graph.inputs.remove(tensor)
        yield name, FixedInput(dtype=values.dtype.name, shape=list(values.shape))


def _fit(given: JsonValue, tensor: gs.Variable) -> Array:
    (spec,) = specs([tensor])
    problem = InputError(
        f"{given} is not a value for {spec}. Give a number or a list that fits.", key=("constants", spec.name)
    )
    try:
        exact = np.array(given)
        values = exact.astype(spec.dtype)
        values = values if tensor.shape is None else values.reshape(spec.shape)
    except (TypeError, ValueError, OverflowError) as error:
        raise problem from error
    if exact.dtype.kind not in "biuf" or (values.dtype.kind != "f" and (values.ravel() != exact.ravel()).any()):
        raise problem
    return values


def reference(options: LegalizeOptions, details: Legalized, before: Evaluate) -> Evaluate:
    if details == Legalized():
        return before
    fixed = {
        name: np.array(options.constants[name], form.dtype).reshape(form.shape)
        for name, form in details.fixed_inputs.items()
    }
    retyped = details.retyped
    sequences = {part: name for name, parts in details.split_outputs.items() for part in parts}

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        known = fixed | {
            name: _narrow(name, values, retyped[name]) if name in retyped else values for name, values in feeds.items()
        }
        wanted = list(dict.fromkeys(sequences.get(name, name) for name in names))
        results = evaluate_rest(before, known | at_any_batch(details.batch_constants, before, known), wanted)
        for name in details.split_outputs.keys() & wanted:
            results |= zip(details.split_outputs[name], results.pop(name), strict=True)
        return {
            name: values.astype(retyped[name].after) if name in retyped else values for name, values in results.items()
        }

    return evaluate


def _narrow(name: str, values: Array, change: Retyped) -> Array:
    narrow = values.astype(change.before)
    if (narrow.astype(values.dtype) != values).any():
        raise InputError(f'"{name}" was {change.before} in the model, and the samples have values outside that range.')
    return narrow


PASS = Pass(
    LegalizeOptions,
    apply,
    looks_for="node that the backend refuses and a rule can rewrite",
    reference=reference,
    details=Legalized,
)
