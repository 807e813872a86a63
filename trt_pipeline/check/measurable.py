"""Refusing a limit that the recipe sets and that nothing would measure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.recipe.check import CheckOptions
from trt_pipeline.records.comparison import Criteria, DetectionTolerance, Tolerance
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Tensors, format_shape
from trt_pipeline.tasks.outputs import tasks_for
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
    "tie": "scores whose order is the answer",
    "each_class": f"integers or {_CLASSES}",
}


def require_targets(options: CheckOptions, signature: Signature) -> None:
    """Raises if limits are set for an output or for detections that the graph does not have."""
    if _changed(options.detections) and not signature.detections:
        raise InputError(
            "no pass gives this graph detections, so these limits would never be measured. Remove them, or add "
            'the "nms" pass. Other outputs take check.tolerance.',
            key=("check", "detections"),
        )
    for name in options.outputs:
        key = ("check", "outputs", name)
        if name not in signature.outputs:
            raise InputError(f'the graph has no output "{name}". {suggest(name, signature.outputs)}', key=key)
        if name in signature.grouped_outputs:
            raise InputError(f'"{name}" is compared as part of the detections. Use check.detections.', key=key)


def require_measurable(options: CheckOptions, criteria: Criteria, examples: Sequence[Tensors]) -> None:
    """Raises if a limit can be measured on none of the outputs that it is set for."""
    measurable = {
        task.name: task.measurable([outputs[task.name] for outputs in examples])
        for task in tasks_for(criteria, examples[0])
        if isinstance(task, Tensor)
    }

    def require(tolerance: Tolerance, names: Sequence[str], *key: str) -> None:
        for limit in _changed(tolerance):
            if not any(limit in measurable[name] for name in names):
                raise InputError(_unmeasurable(limit, names, examples[0]), key=("check", *key, limit))

    require(options.tolerance, list(measurable), "tolerance")
    for name, tolerance in options.outputs.items():
        require(tolerance, [name], "outputs", name)


def _changed(tolerance: Tolerance | DetectionTolerance) -> dict[str, Any]:
    return tolerance.model_dump(exclude_defaults=True)


def _unmeasurable(limit: str, names: Sequence[str], outputs: Tensors) -> str:
    if not names:
        return f"the only outputs are detections, on which {limit} is not measured. Use check.detections."
    described = " or ".join(f'"{name}" ({outputs[name].dtype} {format_shape(outputs[name].shape)})' for name in names)
    return f"{limit} cannot be measured on {described}. It needs {_NEEDS[limit]}."
