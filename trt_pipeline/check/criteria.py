"""From the recipe's `check` section to the limits that each graph is held to."""

from __future__ import annotations

from collections.abc import Sequence

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.recipe.check import CheckOptions
from trt_pipeline.records.comparison import Criteria, DetectionOutputs, DetectionTolerance, Tolerance

_RELATIVE = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}


def final_criteria(
    options: CheckOptions, precision: str, outputs: Sequence[str], detections: DetectionOutputs | None
) -> Criteria:
    """For the graph that TensorRT is given, and for the engine."""
    for name in options.outputs:
        key = ("check", "outputs", name)
        if name not in outputs:
            raise InputError(f'the graph has no output "{name}". {suggest(name, outputs)}', key=key)
        if detections and name in detections.names:
            raise InputError(f'"{name}" is compared as part of the detections. Use check.detections.', key=key)

    def filled(tolerance: Tolerance) -> Tolerance:
        limits = (tolerance.relative, tolerance.absolute, tolerance.cosine, tolerance.top_k)
        unlimited = all(limit is None for limit in limits)
        return tolerance.model_copy(update={"relative": _RELATIVE[precision]}) if unlimited else tolerance

    return Criteria(
        default=filled(options.tolerance),
        outputs={name: filled(tolerance) for name, tolerance in options.outputs.items()},
        detections=detections,
        detection_tolerance=options.detections,
    )


def surgery_criteria(final: Criteria) -> Criteria:
    """A rewrite of an FP32 graph may only reorder arithmetic, whatever the recipe allows rounding."""

    def strict(tolerance: Tolerance) -> Tolerance:
        # Even that flips a few of the millions of picks in a segmentation mask.
        return Tolerance(relative=_RELATIVE["fp32"], agreement=max(tolerance.agreement, 1 - _RELATIVE["fp32"]))

    return Criteria(
        default=strict(final.default),
        outputs={name: strict(tolerance) for name, tolerance in final.outputs.items()},
        detections=final.detections,
        detection_tolerance=DetectionTolerance(iou=0.999, score=1e-4),
    )
