"""The signature of a graph as it was exported."""

from __future__ import annotations

from collections.abc import Mapping

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.records.signature import InputMeaning, OutputMeaning, Signature
from trt_pipeline.signature.axes.declared import with_declared_axes
from trt_pipeline.signature.axes.ties import with_shared_inputs
from trt_pipeline.signature.evidence import InputEvidence
from trt_pipeline.signature.inputs.image import with_strides
from trt_pipeline.signature.inputs.registry import RECOGNISERS


def read_signature(
    model: Model, samples: SampleOptions | None = None, state: Mapping[str, str] | None = None
) -> Signature:
    return signature_from(InputEvidence(model, samples or SampleOptions(), state=state or {}))


def signature_from(evidence: InputEvidence) -> Signature:
    names = [*evidence.specs, *map(evidence.final_name, evidence.specs)]
    for name in evidence.samples.kinds:
        if name not in names:
            message = f'the model has no input "{name}". {suggest(name, dict.fromkeys(names))}'
            raise InputError(message, key=("samples", "kinds", name))
    outputs = specs(evidence.model.graph.outputs)
    declared = Signature(
        inputs={name: InputMeaning(dtype=spec.dtype, shape=spec.shape) for name, spec in evidence.specs.items()},
        outputs={spec.name: OutputMeaning(dtype=spec.dtype, shape=spec.shape) for spec in outputs},
    )
    plain = with_declared_axes(declared, evidence.model)
    inputs = recognise_inputs(evidence, plain.inputs)
    for name, meaning in inputs.items():
        if (stated := evidence.stated(name)) and stated.kind != meaning.kind:
            message = f"{evidence.specs[name]} cannot be of the kind {stated.kind}. Correct or remove it."
            raise InputError(message, key=("samples", "kinds", evidence.final_name(name)))
    recognised = with_declared_axes(plain.model_copy(update={"inputs": inputs}), evidence.model)
    return with_strides(with_shared_inputs(recognised, evidence.model), evidence)


def recognise_inputs(evidence: InputEvidence, known: Mapping[str, InputMeaning]) -> dict[str, InputMeaning]:
    """`known`, with what the evidence adds. An input whose kind the recipe states gets no other."""
    inputs = dict(known)
    for recognise in RECOGNISERS:
        for name, meaning in recognise(evidence, inputs).items():
            stated = evidence.stated(name)
            if stated is None or meaning.kind in (stated.kind, "tensor"):
                inputs[name] = meaning
    for name, meaning in inputs.items():
        if not meaning.because:
            because = "samples.kinds says so" if evidence.stated(name) else "nothing shows that it is of another kind"
            inputs[name] = meaning.model_copy(update={"because": because})
    return inputs
