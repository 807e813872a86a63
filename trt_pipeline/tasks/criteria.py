"""From a recipe's tolerances to the limits that each graph must meet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.records.comparison import Criteria, DetectionLimits, Limits
from trt_pipeline.tasks.detections import DetectionsTask
from trt_pipeline.tasks.outputs import declared_tasks, known_kinds
from trt_pipeline.tasks.promises import Promises

_RELATIVE = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}


@dataclass(frozen=True)
class Tolerances:
    """What the user asked for. Anything that is not set gets the default for its precision."""

    default: Limits = field(default_factory=Limits)
    outputs: Mapping[str, Limits] = field(default_factory=dict)
    detections: DetectionLimits = field(default_factory=DetectionLimits)


def float_criteria(asked: Tolerances, precision: str, outputs: Sequence[str], promises: Promises) -> Criteria:
    """For the graph that TensorRT is given, and for the engine."""

    def filled(limits: Limits) -> Limits:
        return Limits.model_validate(dict(limits) | ({} if _is_set(limits) else {"relative": _RELATIVE[precision]}))

    detections = DetectionLimits.model_validate(dict(asked.detections))
    if precision == "bf16" and detections.shift is None:  # it has three bits fewer
        detections = detections.model_copy(update={"shift": 5 * detections.shift_limit})
    criteria = Criteria(
        default=filled(asked.default),
        outputs={name: filled(limits) for name, limits in asked.outputs.items()},
        detections=promises.detections,
        detection_tolerance=detections,
    )
    for name in asked.outputs:
        key = ("check", "outputs", name)
        if name not in outputs:
            raise InputError(f'the graph has no output "{name}". {suggest(name, outputs)}', key=key)
        if task := next((task for task in declared_tasks(criteria) if name in task.outputs), None):
            raise InputError(f'"{name}" is compared as part of the {task.name}. Use check.{task.name}.', key=key)
    return criteria


def surgery_criteria(final: Criteria) -> Criteria:
    """A rewrite of an FP32 graph may only reorder arithmetic, whatever the recipe allows rounding."""

    def strict(limits: Limits) -> Limits:
        # Even that flips a few of the millions of picks in a segmentation mask.
        return Limits(relative=_RELATIVE["fp32"], agreement=max(limits.agreement, 1 - _RELATIVE["fp32"]))

    return Criteria(
        default=strict(final.default),
        outputs={name: strict(limits) for name, limits in final.outputs.items()},
        kinds=final.kinds,
        detections=final.detections,
        detection_tolerance=DetectionLimits(iou=0.999, score=1e-4, shift=1e-3),
    )


def quantised_criteria(asked: Tolerances, final: Criteria) -> Criteria:
    """For an INT8 or FP8 graph against FP32. Single answers may change, so the limits are on all samples together."""
    outputs = {name: known_kinds()[found.kind].quantised for name, found in final.kinds.items()}
    default = asked.default
    if not _is_set(default):
        default = Limits(relative=known_kinds()["tensor"].quantised.relative, agreement=min(default.agreement, 0.9))
    own = asked.detections.model_dump(exclude_defaults=True)
    return final.model_copy(
        update={
            "default": default,
            "outputs": ({} if _is_set(asked.default) else outputs)
            | {name: final.outputs[name] for name in asked.outputs},
            "detection_tolerance": DetectionsTask.quantised.model_copy(update=own),
            "pooled": True,
        }
    )


def _is_set(limits: Limits) -> bool:
    return bool(limits.model_dump(exclude_none=True, exclude={"agreement", "column"}))
