"""From a recipe's tolerances to the limits that each graph must meet."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.records.comparison import Comparison, Criteria, DetectionLimits, Limits
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.detections import DetectionsTask
from trt_pipeline.tasks.outputs import declared_tasks, excess, task_named
from trt_pipeline.tasks.promises import Promises
from trt_pipeline.tasks.tensor import Tensor
from trt_pipeline.tasks.variation import variation

_RELATIVE = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}
#: An engine may differ from its quantised graph by this many times what moving the ties changed.
_TIE_MARGIN = 2.0
#: By default, quantising may cause at most this share of the error of an answer that ignores the input.
_OF_VARIATION = 1 / 3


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


def quantised_defaults(final: Criteria, examples: Sequence[Tensors]) -> dict[str, Limits]:
    """Each output's limits in INT8 or FP8. `examples` are the float model's outputs."""
    found = {}
    for name in final.kinds:
        task = task_named(final, name)
        assert isinstance(task, Tensor)
        found[name] = limits = task.quantised
        if not task.judges_answers and (spread := variation([outputs[name] for outputs in examples])):
            allowed = limits.relative or math.sqrt((1 - (limits.cosine or 0)) / 2)
            found[name] = _scaled(limits, float(f"{min(_OF_VARIATION * spread / allowed, 1):.2g}"))
    return found


def quantised_criteria(asked: Tolerances, final: Criteria, outputs: Mapping[str, Limits]) -> Criteria:
    """For an INT8 or FP8 graph against FP32. Single answers may change, so the limits are on all samples together."""
    default = asked.default
    if not _is_set(default):
        default = Limits(relative=Tensor.quantised.relative, agreement=min(default.agreement, 0.9))
    own = asked.detections.model_dump(exclude_defaults=True)
    return final.model_copy(
        update={
            "default": default,
            "outputs": ({} if _is_set(asked.default) else dict(outputs))
            | {name: final.outputs[name] for name in asked.outputs},
            "detection_tolerance": DetectionsTask.quantised.model_copy(update=own),
            "pooled": True,
        }
    )


def scaled_criteria(criteria: Criteria, factor: float) -> Criteria:
    """Limits that allow `factor` times the error."""
    return criteria.model_copy(
        update={
            "default": _scaled(criteria.default, factor),
            "outputs": {name: _scaled(limits, factor) for name, limits in criteria.outputs.items()},
            "detection_tolerance": _scaled_detections(criteria.detection_tolerance, factor),
        }
    )


def tie_criteria(exact: Criteria, loose: Criteria, moved: Sequence[Comparison]) -> Criteria:
    """For an engine against its own quantised graph: `exact`, widened for each output by what ties can do to it.

    `moved` compares that graph, within `loose`, with one whose ties are rounded the other way.
    """
    outputs, detections = dict(exact.outputs), exact.detection_tolerance
    declared = [task.name for task in declared_tasks(exact)]
    for name in dict.fromkeys(item.output for item in moved):
        own = [item for item in moved if item.output == name and item.metrics]
        factor = max(1.0, _TIE_MARGIN * excess((_smooth(item, exact) for item in own), exact))
        if name in declared:
            lost = max((item.metrics["unmatched"] / max(item.metrics["expected"], 1) for item in own), default=0)
            share = min(max(_TIE_MARGIN * lost, loose.detection_tolerance.unmatched if factor > 1 else 0), 1)
            detections = _scaled_detections(detections, factor).model_copy(update={"unmatched": share})
        else:
            limits = _scaled(exact.outputs.get(name, exact.default), factor)
            flipped = _TIE_MARGIN * max((1 - item.metrics.get("agreement", 1) for item in own), default=0)
            # In a batch of one, a class that flips is all of them. The limit on the error says which may.
            update = {"agreement": max(min(limits.agreement, 1 - flipped), 0), "top_class": 0 if factor > 1 else None}
            outputs[name] = limits.model_copy(update=update)
    return exact.model_copy(update={"outputs": outputs, "detection_tolerance": detections})


def smooth_excess(comparisons: Iterable[Comparison], criteria: Criteria) -> float:
    """`excess` without the measures that count changed answers, which jump about on a few samples, if others exist."""
    smooth = [(_smooth(item, criteria), item) for item in comparisons]
    return excess((one if one.metrics else item for one, item in smooth), criteria)


def _smooth(comparison: Comparison, criteria: Criteria) -> Comparison:
    measures = task_named(criteria, comparison.output).measures
    metrics = {name: value for name, value in comparison.metrics.items() if measures[name].noise != 0}
    return comparison.model_copy(update={"metrics": metrics, "passed": bool(comparison.metrics) or comparison.passed})


def _scaled(limits: Limits, factor: float) -> Limits:
    errors = limits.model_dump(include={"relative", "column", "absolute"}, exclude_none=True)
    shares = limits.model_dump(include={"agreement", "top_class"}, exclude_none=True)
    update = {name: value * factor for name, value in errors.items()}
    update |= {name: max(1 - (1 - value) * factor, 0) for name, value in shares.items()}
    if limits.cosine is not None:  # one minus a cosine grows with the square of the error
        update["cosine"] = max(1 - (1 - limits.cosine) * factor**2, -1)
    return limits.model_copy(update={name: round(value, 9) for name, value in update.items()})


def _scaled_detections(limits: DetectionLimits, factor: float) -> DetectionLimits:
    update = {
        "iou": max(1 - (1 - limits.iou) * factor, min(limits.iou, 0.5)),
        "score": limits.score * factor,
        "unmatched": min(limits.unmatched * factor, 1),
        "shift": limits.shift_limit * factor,
    }
    return limits.model_copy(update={name: round(value, 9) for name, value in update.items()})


def _is_set(limits: Limits) -> bool:
    return bool(limits.model_dump(exclude_none=True, exclude={"agreement", "column"}))
