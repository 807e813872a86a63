"""Carrying a signature through a surgery pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

from trt_pipeline.errors import InputError
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.signature import InputMeaning, OutputMeaning, Signature, TensorMeaning
from trt_pipeline.records.surgery import Outcome
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.signature.axes.declared import with_declared_axes

MeaningT = TypeVar("MeaningT", bound=TensorMeaning)


def after_pass(before: Signature, outcome: Outcome, model: Model) -> Signature:
    """The signature of `model`, which a pass with this `outcome` has made from a graph with the signature `before`."""
    if outcome.detections and any(pixels.frames for pixels in before.pixel_inputs.values()):
        raise InputError(
            "it comes after resize_input, which could then not put its boxes into the frame's pixels. "
            "List resize_input last."
        )
    inputs = _carried(before.inputs, outcome.renamed, specs(model.graph.inputs), InputMeaning)
    outputs = _carried(before.outputs, outcome.renamed, specs(model.graph.outputs), OutputMeaning)
    for name, pixels in outcome.pixel_inputs.items():
        inputs[name] = inputs[name].model_copy(update={"pixels": pixels})
    for name in outputs.keys() & outcome.exact_outputs:
        outputs[name] = outputs[name].model_copy(update={"exact": True})
    detections = outcome.detections or _renamed_detections(before.detections, outcome.renamed)
    carried = Signature(inputs=inputs, outputs=outputs, detections=_remaining(detections, outputs))
    return with_declared_axes(carried, model)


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
