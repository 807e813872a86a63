"""From a recipe's tolerances to the limits that each graph must meet."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from trt_pipeline.check.measurable import require_targets
from trt_pipeline.recipe.check import CheckOptions
from trt_pipeline.records.comparison import Comparison, Criteria, DetectionTolerance, Tolerance
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.outputs import (
    QUANTISED_DETECTIONS,
    declared_tasks,
    excess,
    task_named,
    tasks_for,
    without_counts,
)
from trt_pipeline.tasks.padding import without_padding
from trt_pipeline.tasks.tensor import Tensor, is_discrete
from trt_pipeline.tasks.variation import variation

_RELATIVE = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}
#: An engine may differ from its quantised graph by this many times what moving the ties changed.
_TIE_MARGIN = 2.0
#: By default, quantising may cause at most this share of the error of an answer that ignores the input.
_OF_VARIATION = 1 / 3


def as_asked(defaults: Criteria, options: CheckOptions, signature: Signature) -> Criteria:
    """Each limit that the recipe sets replaces that one default, and no other."""
    dtypes = {name: signature.outputs[name].dtype for name in defaults.kinds}
    # An `absolute` for all outputs is about the floats, if there are any. It must not let class 3 pass for 4.
    has_floats = options.tolerance.absolute is not None and any("float" in dtype for dtype in dtypes.values())
    spared = [name for name, dtype in dtypes.items() if has_floats and "int" in dtype]

    def resolved(name: str) -> Tolerance:
        asked = _set_in(options.tolerance)
        if name in spared:
            del asked["absolute"]
        own = _set_in(options.outputs.get(name, Tolerance()))
        return defaults.outputs.get(name, defaults.default).model_copy(update=asked | own)

    return defaults.model_copy(
        update={
            "default": defaults.default.model_copy(update=_set_in(options.tolerance)),
            "outputs": {name: resolved(name) for name in (*defaults.outputs, *options.outputs, *spared)},
            "detection_tolerance": defaults.detection_tolerance.model_copy(update=_set_in(options.detections)),
        }
    )


def _set_in(tolerance: Tolerance | DetectionTolerance) -> dict[str, Any]:
    return tolerance.model_dump(exclude_unset=True, exclude_none=True)


def float_criteria(options: CheckOptions, precision: str, signature: Signature) -> Criteria:
    """For the graph that TensorRT is given, and for the engine."""
    require_targets(options, signature)
    defaults = signature.judged_by(Criteria(default=Tolerance(relative=_RELATIVE[precision])))
    tasks = (task for task in tasks_for(defaults, defaults.kinds) if isinstance(task, Tensor))
    own = {task.name: task.default_tolerance(_RELATIVE[precision]) for task in tasks}
    own = {name: limits for name, limits in own.items() if limits != defaults.default}
    criteria = as_asked(defaults.model_copy(update={"outputs": own}), options, signature)
    detections = criteria.detection_tolerance
    if precision == "bf16" and detections.shift is None:  # it has three bits fewer
        detections = detections.model_copy(update={"shift": 5 * detections.shift_limit})
    return criteria.model_copy(update={"detection_tolerance": detections})


def surgery_criteria(final: Criteria) -> Criteria:
    """A rewrite of an FP32 graph may only reorder arithmetic, whatever the recipe allows rounding."""

    def strict(limits: Tolerance) -> Tolerance:
        # Even that flips a few of the millions of picks in a segmentation mask.
        return Tolerance(relative=_RELATIVE["fp32"], agreement=max(limits.agreement, 1 - _RELATIVE["fp32"]))

    return Criteria(
        default=strict(final.default),
        outputs={name: strict(limits) for name, limits in final.outputs.items()},
        kinds=final.kinds,
        detections=final.detections,
        detection_tolerance=DetectionTolerance(iou=0.999, score=1e-4, shift=1e-3),
    )


def quantised_criteria(final: Criteria, examples: Sequence[Tensors]) -> Criteria:
    """The defaults for an INT8 or FP8 graph against FP32, whose outputs `examples` are.

    Single answers may change, so the limits are on many samples together.
    """
    found = {}
    for name in final.kinds:
        task = task_named(final, name)
        assert isinstance(task, Tensor)
        found[name] = limits = task.quantised
        if task.judges_answers or is_discrete(examples[0][name]):
            continue
        if spread := variation([without_padding(outputs, name) for outputs in examples]):
            allowed = limits.relative or math.sqrt((1 - (limits.cosine or 0)) / 2)
            scaled = _scaled(limits, float(f"{min(_OF_VARIATION * spread / allowed, 1):.2g}"))
            found[name] = limits.model_copy(update=scaled.model_dump(include={"relative", "column", "cosine"}))
    defaults = {"default": Tensor.quantised, "outputs": found, "detection_tolerance": QUANTISED_DETECTIONS}
    return final.model_copy(update=defaults | {"pooled": True})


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
        factor = max(1.0, _TIE_MARGIN * excess((without_counts(item, exact) for item in own), exact))
        if name in declared:
            lost = max((item.metrics["unmatched"] / max(item.metrics["expected"], 1) for item in own), default=0)
            share = min(max(_TIE_MARGIN * lost, loose.detection_tolerance.unmatched if factor > 1 else 0), 1)
            detections = _scaled_detections(detections, factor).model_copy(update={"unmatched": share})
        else:
            limits = _scaled(exact.outputs.get(name, exact.default), factor)
            flipped = _TIE_MARGIN * max((1 - item.metrics.get("agreement", 1) for item in own), default=0)
            # In a batch of one, a class that flips is all of them. The limit on the error says which may.
            top_class = 0 if factor > 1 else limits.top_class
            update = {"agreement": max(min(limits.agreement, 1 - flipped), 0), "top_class": top_class}
            if shares := [item.metrics["each_class"] for item in own if "each_class" in item.metrics]:
                # Ties flip a class along its edges, which are most of a small one.
                usual = task_named(loose, name).limits({"each_class": 1})["each_class"]
                update["each_class"] = max(min(usual, 1 - _TIE_MARGIN * (1 - min(shares))), 0)
            outputs[name] = limits.model_copy(update=update)
    return exact.model_copy(update={"outputs": outputs, "detection_tolerance": detections})


def _scaled(limits: Tolerance, factor: float) -> Tolerance:
    errors = limits.model_dump(include={"relative", "column", "absolute", "tie"}, exclude_none=True)
    shares = limits.model_dump(include={"agreement", "top_class", "each_class"}, exclude_none=True)
    update = {name: value * factor for name, value in errors.items()}
    update |= {name: max(1 - (1 - value) * factor, 0) for name, value in shares.items()}
    if limits.cosine is not None:  # one minus a cosine grows with the square of the error
        update["cosine"] = max(1 - (1 - limits.cosine) * factor**2, -1)
    return limits.model_copy(update={name: round(value, 9) for name, value in update.items()})


def _scaled_detections(limits: DetectionTolerance, factor: float) -> DetectionTolerance:
    update = {
        "iou": max(1 - (1 - limits.iou) * factor, min(limits.iou, 0.5)),
        "score": limits.score * factor,
        "unmatched": min(limits.unmatched * factor, 1),
        "shift": limits.shift_limit * factor,
    }
    return limits.model_copy(update={name: round(value, 9) for name, value in update.items()})
