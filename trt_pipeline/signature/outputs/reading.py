"""Trying every reading of each output, and taking the one that alone has the best support."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.signature import STATE, OutputMeaning, Signature
from trt_pipeline.shapes import Tensors, format_shape
from trt_pipeline.signature.axes.observed import with_observed_axes
from trt_pipeline.signature.heads.objections import cannot_be_pixels
from trt_pipeline.signature.outputs.evidence import Evidence, Observed, Reading, Recogniser, Support
from trt_pipeline.tasks.registry import defined

_PLAIN = "tensor"


def read_outputs(observed: Observed, stated: Mapping[str, str]) -> Signature:
    """The signature with the kind of each output. `stated` is the recipe's `check.kinds`."""
    signature = with_observed_axes(observed.signature, observed.model, observed.examples, observed.input_shapes)
    observed = replace(observed, signature=signature)
    singles = [name for name in signature.outputs if name not in signature.grouped_outputs]
    for name in stated.keys() - singles:
        message = f'the graph has no output "{name}". {suggest(name, singles)}'
        if name in signature.outputs:
            message = f'"{name}" is compared as part of the detections, and has no kind of its own. Remove the key.'
        raise InputError(message, key=("check", "kinds", name))
    outputs = dict(signature.outputs)
    with np.errstate(all="ignore"):  # NaN is for the comparison to report
        evidence = {name: Evidence(name, observed) for name in singles}
        for name, one in evidence.items():
            if name in signature.answers:
                outputs[name] = _meaning(one, *(_as_stated(one, stated[name]) if name in stated else _decide(one)))
            else:
                outputs[name] = _meaning(one, STATE, Reading(Support.RECIPE, "it feeds the next step"))
    detections = signature.detections and _with_units(signature.detections, observed.examples)
    return with_detections_named(signature.model_copy(update={"outputs": outputs, "detections": detections}))


def _with_units(layout: DetectionOutputs, examples: Sequence[Tensors]) -> DetectionOutputs:
    """Coordinates that all lie near the origin are fractions of the input, as TensorFlow's models give them."""

    def are_fractions(name: str, coordinates: int) -> bool:
        peaks = [np.abs(outputs[name][..., :coordinates]).max(initial=0) for outputs in examples]
        return cannot_be_pixels(np.array(max(peaks, default=0)))

    roles = ["boxes"] if are_fractions(layout.boxes, 4) else []
    if "keypoints" in layout.extras and are_fractions(layout.extras["keypoints"], 2):
        roles.append("keypoints")
    return layout.model_copy(update={"normalised": tuple(roles)})


def with_detections_named(signature: Signature) -> Signature:
    """The outputs that a pass declared to be detections have that kind, and each its role among them."""
    if (layout := signature.detections) is None:
        return signature
    roles = dict(zip(("counts", "boxes", "scores", "classes"), layout.names, strict=True)) | layout.extras
    named = {
        name: signature.outputs[name].model_copy(
            update={"kind": "detections", "because": f"a pass gives it as the {role}", "settings": {"role": role}}
        )
        for role, name in roles.items()
    }
    return signature.model_copy(update={"outputs": signature.outputs | named})


def _recognisers() -> dict[str, Recogniser]:
    return {recogniser.kind: recogniser for recogniser in defined("RECOGNISER", __package__)}


def _meaning(evidence: Evidence, kind: str, reading: Reading) -> OutputMeaning:
    is_settled = reading.support > Support.SUGGESTED
    axis, scales = evidence.columns
    return evidence.meaning.model_copy(
        update={
            "kind": kind if is_settled else _PLAIN,
            "suspected": kind if reading.support == Support.SUGGESTED else None,
            "because": reading.because,
            "settings": reading.settings,
            "column_axis": axis,
            "columns": 0 if axis is None else evidence.batches[0].shape[axis],
            "column_scales": scales,
        }
    )


def _as_stated(evidence: Evidence, kind: str) -> tuple[str, Reading]:
    recognisers, key = _recognisers(), ("check", "kinds", evidence.name)
    if kind != _PLAIN and kind not in recognisers:
        raise InputError(f'unknown kind "{kind}". {suggest(kind, [*recognisers, _PLAIN])}', key=key)
    reading = Reading(Support.POSSIBLE) if kind == _PLAIN else recognisers[kind].read(evidence)
    if reading is None:
        described = f'"{evidence.name}" ({evidence.meaning.dtype} {format_shape(evidence.shape)})'
        raise InputError(f"{described} cannot be read as {kind}. Choose another kind.", key=key)
    return kind, replace(reading, support=Support.RECIPE, because="check.kinds says so")


def _decide(evidence: Evidence) -> tuple[str, Reading]:
    readings = _best_readings(evidence)
    if not readings:
        return _PLAIN, Reading(Support.POSSIBLE, "nothing shows it to be more")
    kind, reading = next(iter(readings.items()))
    if len(readings) == 1 and reading.support > Support.SUGGESTED:
        return kind, reading
    options = " or ".join(f"{kind} ({reading.because})" for kind, reading in readings.items())
    because = f"it may be {options}, which check.kinds can settle"
    return kind, replace(reading, support=Support.SUGGESTED, because=because)


def _best_readings(evidence: Evidence) -> dict[str, Reading]:
    recognisers = _recognisers()
    readings = {
        kind: reading
        for kind, recogniser in recognisers.items()
        if (reading := recogniser.read(evidence)) and reading.support > Support.POSSIBLE
    }
    settled = [kind for kind, reading in readings.items() if reading.support > Support.SUGGESTED]
    general = {other for kind in settled for other in recognisers[kind].refines}
    readings = {kind: reading for kind, reading in readings.items() if kind not in general}
    best = max((reading.support for reading in readings.values()), default=None)
    return {kind: reading for kind, reading in readings.items() if reading.support == best}
