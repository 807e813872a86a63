"""All of a model's outputs: deciding the kind of each, and comparing each as its kind requires."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.inputs.cases import batch_size
from trt_pipeline.records.comparison import Comparison, Criteria, OutputKind
from trt_pipeline.shapes import Array, Shape, Tensors, format_shape
from trt_pipeline.tasks.columns import find_scales
from trt_pipeline.tasks.detection.detections import DetectionsTask
from trt_pipeline.tasks.padding import is_mask, mask_name, without_padding
from trt_pipeline.tasks.registry import defined
from trt_pipeline.tasks.task import Measure, Task
from trt_pipeline.tasks.tensor import Evidence, Tensor, is_discrete


def known_kinds() -> dict[str, type[Tensor]]:
    """The kinds of single output, in the order in which they are tried."""
    return {kind.kind: kind for kind in sorted(defined("KIND"), key=lambda kind: kind.turn)}


def find_measure(name: str) -> Measure:
    """A later release's bundle may have measures that this one lacks."""
    tables = (kind.measures for kind in (DetectionsTask, *defined("KIND"), *defined("EXTRA")))
    return next((table[name] for table in tables if name in table), Measure(name))


def declared_tasks(criteria: Criteria) -> list[Task]:
    """Those that a pass declared, which span several outputs."""
    return [DetectionsTask(criteria.detections, criteria.detection_tolerance)] if criteria.detections else []


def tasks_for(criteria: Criteria, names: Iterable[str]) -> list[Task]:
    """The tasks that together cover the outputs `names`."""
    found = declared_tasks(criteria)
    taken = {name for task in found for name in (*task.outputs, *task.context)}
    for name in names:
        if name not in taken and not is_mask(name):
            stored = criteria.kinds.get(name)
            kind = known_kinds().get(stored.kind, Tensor) if stored else Tensor
            found.append(kind(name, criteria.outputs.get(name, criteria.default), stored))
    return found


def task_named(criteria: Criteria, name: str) -> Task:
    """The task behind a comparison."""
    declared = [task for task in declared_tasks(criteria) if task.name == name]
    return (declared or tasks_for(criteria, [name]))[-1]


def context_names(criteria: Criteria) -> list[str]:
    """The tensors that the reference may give beside the outputs."""
    return [*(name for task in declared_tasks(criteria) for name in task.context), *map(mask_name, criteria.kinds)]


def missing_evidence(expected: Tensors, criteria: Criteria, *, quantised: bool) -> str:
    """Why samples that are all like this batch could not show a fault, or nothing if they could."""
    found = tasks_for(criteria, expected)
    if reason := next(filter(None, (task.missing_evidence(expected, quantised=quantised) for task in found)), ""):
        return reason
    if all(task.is_empty(expected) for task in found):
        return (
            "every output was empty or all zeros for every sample, and agreeing on that is not evidence. "
            "Add samples that the model responds to."
        )
    return ""


def compare_outputs(expected: Tensors, actual: Tensors, criteria: Criteria) -> list[Comparison]:
    """One comparison for each task."""
    found = tasks_for(criteria, expected)
    if missing := [name for task in found for name in task.outputs if name not in actual]:
        return [Comparison(output=name, passed=False, problem="it is missing") for name in missing]
    return [task.compare(expected, actual) for task in found]


def excess(comparisons: Iterable[Comparison], criteria: Criteria) -> float:
    """The worst error, as a multiple of what the criteria allow."""
    return max((task_named(criteria, item.output).excess(item) for item in comparisons), default=0.0)


def pool(batches: Sequence[Sequence[Comparison]], sizes: Sequence[int], criteria: Criteria) -> list[Comparison]:
    """One comparison for each task over all `batches`, which hold `sizes` samples."""
    by_task: dict[str, tuple[list[Comparison], list[int]]] = {}
    for comparisons, size in zip(batches, sizes, strict=True):
        for comparison in comparisons:
            items, weights = by_task.setdefault(comparison.output, ([], []))
            items.append(comparison)
            weights.append(size)
    return [task_named(criteria, name).pool(*group) for name, group in by_task.items()]


def recognise_kinds(
    criteria: Criteria,
    examples: Sequence[Tensors],
    inputs: Sequence[Mapping[str, Shape]],
    *,
    stated: Mapping[str, str] | None = None,
    classes: int = 0,
) -> Criteria:
    """`criteria` with the kind of each output, from the reference's outputs on some batches.

    `inputs` has the shapes of those batches, `stated` the kinds that the recipe gives, and `classes` the number of
    class names.
    """
    singles = {task.name: task for task in tasks_for(criteria, examples[0]) if isinstance(task, Tensor)}
    for name in stated or ():
        if name not in singles:
            message = f'the graph has no output "{name}". {suggest(name, singles)}'
            if name in examples[0]:
                message = f'"{name}" is compared as part of the detections, and has no kind of its own. Remove the key.'
            raise InputError(message, key=("check", "kinds", name))
    batch_sizes = list(map(batch_size, inputs))
    image = next((shape for shape in inputs[0].values() if len(shape) == 4 and {shape[1], shape[3]} & {1, 3}), None)
    kinds = {}
    for name, task in singles.items():
        batches = [outputs[name] for outputs in examples]
        has_columns = not (is_discrete(batches[0]) or _is_one_per_sample(batches, batch_sizes))
        real = [without_padding(outputs, name) for outputs in examples]
        axis, scales = find_scales(real) if has_columns else (None, {})
        has_top_class = task.tolerance.top_class is not None or task.tolerance.each_class is not None
        with np.errstate(all="ignore"):  # NaN is for the comparison to report
            found = _recognise(Evidence(name, real, bool(scales), classes, image, has_top_class), stated or {})
        columns = 0 if axis is None else real[0].shape[axis]
        kinds[name] = found.model_copy(update={"column_axis": axis, "columns": columns, "column_scales": scales})
    return criteria.model_copy(update={"kinds": kinds})


def _is_one_per_sample(batches: Sequence[Array], sizes: Sequence[int]) -> bool:
    return [batch.shape for batch in batches] == [(size,) for size in sizes[: len(batches)]]


def _recognise(evidence: Evidence, stated: Mapping[str, str]) -> OutputKind:
    kinds, key = known_kinds(), ("check", "kinds", evidence.name)
    first, name = evidence.batches[0], stated.get(evidence.name)
    possible = {name: kind for name, kind in kinds.items() if kind.takes_integers or not is_discrete(first)}
    if name is None:
        usable = first.dtype.kind not in "OSU" and all(batch.size for batch in evidence.batches)
        name = next((name for name, kind in possible.items() if usable and kind.recognise(evidence)), Tensor.kind)
    elif name not in kinds:
        raise InputError(f'unknown kind "{name}". {suggest(name, kinds)}', key=key)
    settings = kinds[name].settings(evidence) if name in (*possible, Tensor.kind) else None
    if settings is None:
        described = f'"{evidence.name}" ({first.dtype} {format_shape(first.shape)})'
        raise InputError(f"{described} cannot be read as {name}. Choose another kind.", key=key)
    return OutputKind(kind=name, settings=settings)
