"""Carrying a signature through a surgery pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

from trt_pipeline.errors import InputError
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.image.settings import image_plans
from trt_pipeline.inputs.options import SampleOptions, StatedKind
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.signature import STATE, InputMeaning, OutputMeaning, Signature, TensorMeaning
from trt_pipeline.records.surgery import Outcome
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.signature.axes.declared import with_declared_axes
from trt_pipeline.signature.evidence import InputEvidence
from trt_pipeline.signature.reading import recognise_inputs

MeaningT = TypeVar("MeaningT", bound=TensorMeaning)


def after_pass(before: Signature, outcome: Outcome, model: Model, samples: SampleOptions) -> Signature:
    """The signature of `model`, which a pass with this `outcome` has made from a graph with the signature `before`."""
    if outcome.detections and any(plan.in_engine for plan in image_plans(before).values()):
        raise InputError(
            "it comes after resize_input, which could then not put its boxes into the frame's pixels. "
            "List resize_input last."
        )
    inputs = _inputs_after(before, outcome, model, samples)
    outputs = _carried(before.outputs, outcome.renamed, specs(model.graph.outputs), OutputMeaning)
    for name in outputs.keys() & outcome.exact_outputs:
        outputs[name] = outputs[name].model_copy(update={"exact": True})
    detections = outcome.detections or _renamed_detections(before.detections, outcome.renamed)
    carried = Signature(inputs=inputs, outputs=outputs, detections=_remaining(detections, outputs))
    return with_declared_axes(carried, model)


def as_image(model: Model, signature: Signature, samples: SampleOptions, name: str) -> InputMeaning:
    """The meaning of an input that a pass is told to take for images. It stays as it is if it cannot hold any."""
    stated = samples.model_copy(update={"kinds": {name: StatedKind(image=True)}, "npz": None})
    return recognise_inputs(InputEvidence(model, stated), signature.inputs)[name]


def _inputs_after(before: Signature, outcome: Outcome, model: Model, samples: SampleOptions) -> dict[str, InputMeaning]:
    tensors = specs(model.graph.inputs)
    inputs = _carried(before.inputs | outcome.inputs, outcome.renamed, tensors, InputMeaning)
    for name, meaning in inputs.items():
        if meaning.kind == STATE:
            output = str(meaning.settings["output"])
            inputs[name] = meaning.model_copy(update={"settings": {"output": outcome.renamed.get(output, output)}})
        elif meaning.source and (source := outcome.renamed.get(meaning.source, meaning.source)) in inputs:
            inputs[name] = meaning.model_copy(update={"source": source})
        elif meaning.source:
            inputs[name] = InputMeaning(dtype=meaning.dtype, shape=meaning.shape, batch_axis=meaning.batch_axis)
    if tensors == before.input_specs:
        return inputs
    with_axes = with_declared_axes(Signature(inputs=inputs), model)
    return recognise_inputs(InputEvidence(model, samples, inputs_change=True), with_axes.inputs)


def _carried(
    meanings: Mapping[str, MeaningT], renamed: Mapping[str, str], tensors: Sequence[TensorSpec], plain: type[MeaningT]
) -> dict[str, MeaningT]:
    known = {renamed.get(name, name): meaning for name, meaning in meanings.items()}
    return {
        spec.name: known[spec.name].model_copy(update={"dtype": spec.dtype, "shape": spec.shape})
        if spec.name in known
        else plain(dtype=spec.dtype, shape=spec.shape)
        for spec in tensors
    }


def _renamed_detections(detections: DetectionOutputs | None, renamed: Mapping[str, str]) -> DetectionOutputs | None:
    if detections is None:
        return None
    roles = zip(("counts", "boxes", "scores", "classes"), detections.names, strict=True)
    extras = {kind: renamed.get(name, name) for kind, name in detections.extras.items()}
    return detections.model_copy(update={role: renamed.get(name, name) for role, name in roles} | {"extras": extras})


def _remaining(detections: DetectionOutputs | None, outputs: Mapping[str, OutputMeaning]) -> DetectionOutputs | None:
    """A pass may have pruned some of their outputs."""
    if detections is None or not set(detections.names) <= outputs.keys():
        return None
    extras = {kind: name for kind, name in detections.extras.items() if name in outputs}
    return detections.model_copy(update={"extras": extras})
