"""`constant_inputs`: give inputs fixed values, and keep only the branches that those pick."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors, TensorSpec
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.simplification import simplify


class ConstantInputsOptions(PassOptions):
    values: dict[str, bool | int | float] = {}
    """By the name of an input that holds one number."""


class ConstantInputsDetails(Record):
    inputs: list[TensorSpec]


def apply(model: Model, options: ConstantInputsOptions, context: Context) -> Outcome:
    known = {spec.name: spec for spec in specs(model.graph.inputs)}
    for name, value in options.values.items():
        if name not in known:
            raise InputError(f'the model has no input "{name}". {suggest(name, known)}', key=("values", name))
        if set(known[name].shape) - {1} or ("float" not in known[name].dtype and _value(known[name], value) != value):
            raise InputError(f"{known[name]} cannot hold the one number {value}.", key=("values", name))
        constant = gs.Constant(model.fresh_name(f"{name}/fixed"), _value(known[name], value))
        for node in all_nodes(model.graph):
            node.inputs = [constant if tensor.name == name else tensor for tensor in node.inputs]
    model.graph.inputs = [tensor for tensor in model.graph.inputs if tensor.name not in options.values]
    simplify(model)
    return Outcome(
        rewrote=[Rewrite(node=name, description=f"is always {value}") for name, value in options.values.items()],
        details=ConstantInputsDetails(inputs=[known[name] for name in options.values]).model_dump(mode="json"),
    )


def _value(spec: TensorSpec, value: float) -> Array:
    return np.full(spec.shape, value).astype(spec.dtype)


def reference(options: ConstantInputsOptions, details: ConstantInputsDetails, before: Evaluate) -> Evaluate:
    fixed = {spec.name: _value(spec, options.values[spec.name]) for spec in details.inputs}

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        return before({**feeds, **fixed}, names)

    return evaluate


PASS = Pass(
    ConstantInputsOptions,
    apply,
    looks_for="inputs to fix, as in values: {sr: 16000}",
    reference=reference,
    details=ConstantInputsDetails,
)
