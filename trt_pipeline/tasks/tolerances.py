"""The limits that a recipe sets, and the outputs that each of them can act on."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.records.comparison import Criteria, DetectionLimits, Limits
from trt_pipeline.shapes import Tensors, TensorSpec, format_shape
from trt_pipeline.tasks.outputs import declared_tasks, tasks_for
from trt_pipeline.tasks.tensor import Tensor

_CLASSES = "class scores along the second or the last axis. If it has them, class_names can settle which"
#: What an output must have for each limit to be measured.
_NEEDS = {
    "relative": "floating-point values. Integers take agreement",
    "column": "floating-point values with several columns or channels",
    "absolute": "numbers",
    "cosine": "floating-point values",
    "top_k": "floating-point values, with more than top_k along the last axis",
    "agreement": "integers, or top_k beside it",
    "top_class": _CLASSES,
    "each_class": f"integers or {_CLASSES}",
}


@dataclass(frozen=True)
class Tolerances:
    """What the user asked for. Each limit that is set replaces that one default, and no other."""

    default: Limits = field(default_factory=Limits)
    outputs: Mapping[str, Limits] = field(default_factory=dict)
    detections: DetectionLimits = field(default_factory=DetectionLimits)

    def over(self, defaults: Criteria) -> Criteria:
        def merged(limits: Limits, own: Limits) -> Limits:
            asked = self.default.model_dump(exclude_unset=True) | own.model_dump(exclude_unset=True)
            return limits.model_copy(update={name: value for name, value in asked.items() if value is not None})

        outputs = {
            name: merged(defaults.outputs.get(name, defaults.default), self.outputs.get(name, Limits()))
            for name in (*defaults.outputs, *self.outputs)
        }
        detections = self.detections.model_dump(exclude_unset=True, exclude_none=True)
        return defaults.model_copy(
            update={
                "default": merged(defaults.default, Limits()),
                "outputs": outputs,
                "detection_tolerance": defaults.detection_tolerance.model_copy(update=detections),
            }
        )

    def sparing_integers(self, outputs: Sequence[TensorSpec], grouped: Collection[str]) -> Tolerances:
        """An `absolute` for all outputs is about the floats, if there are any. It must not let class 3 pass for 4."""
        singles = [spec for spec in outputs if spec.name not in grouped]
        integers = [spec.name for spec in singles if "int" in spec.dtype]
        if self.default.absolute is None or not any("float" in spec.dtype for spec in singles):
            return self
        own = {name: self.outputs.get(name, Limits()) for name in integers}
        spared = {name: limits.model_copy(update={"absolute": limits.absolute}) for name, limits in own.items()}
        return replace(self, outputs={**self.outputs, **spared})

    def require_targets(self, criteria: Criteria, outputs: Sequence[str]) -> None:
        """Raises if limits are set for an output or for detections that the graph does not have."""
        declared = declared_tasks(criteria)
        if _changed(self.detections) and not declared:
            raise InputError(
                "no pass gives this graph detections, so these limits would never be measured. Remove them, or add "
                'the "nms" pass. Other outputs take check.tolerance.',
                key=("check", "detections"),
            )
        for name in self.outputs:
            key = ("check", "outputs", name)
            if name not in outputs:
                raise InputError(f'the graph has no output "{name}". {suggest(name, outputs)}', key=key)
            if task := next((task for task in declared if name in task.outputs), None):
                raise InputError(f'"{name}" is compared as part of the {task.name}. Use check.{task.name}.', key=key)

    def require_measurable(self, criteria: Criteria, examples: Sequence[Tensors]) -> None:
        """Raises if a limit can be measured on none of the outputs that it is set for."""
        measurable = {
            task.name: task.measurable([outputs[task.name] for outputs in examples])
            for task in tasks_for(criteria, examples[0])
            if isinstance(task, Tensor)
        }

        def require(limits: Limits, names: Sequence[str], *key: str) -> None:
            for limit in _changed(limits):
                if not any(limit in measurable[name] for name in names):
                    raise InputError(_unmeasurable(limit, names, examples[0]), key=("check", *key, limit))

        require(self.default, list(measurable), "tolerance")
        for name, limits in self.outputs.items():
            require(limits, [name], "outputs", name)


def _changed(limits: Limits | DetectionLimits) -> dict[str, Any]:
    return limits.model_dump(exclude_defaults=True)


def _unmeasurable(limit: str, names: Sequence[str], outputs: Tensors) -> str:
    if not names:
        return f"the only outputs are detections, on which {limit} is not measured. Use check.detections."
    described = " or ".join(f'"{name}" ({outputs[name].dtype} {format_shape(outputs[name].shape)})' for name in names)
    return f"{limit} cannot be measured on {described}. It needs {_NEEDS[limit]}."
