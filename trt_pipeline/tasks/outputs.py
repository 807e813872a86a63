"""All of a model's outputs: deciding the kind of each, and comparing each as its kind requires."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.records.comparison import Comparison, Criteria, OutputKind
from trt_pipeline.samples.cases import batch_size
from trt_pipeline.shapes import Array, Shape, Tensors, format_shape
from trt_pipeline.tasks.columns import find_scales
from trt_pipeline.tasks.detections import DetectionsTask
from trt_pipeline.tasks.registry import defined
from trt_pipeline.tasks.task import Measure, Task
from trt_pipeline.tasks.tensor import Evidence, Tensor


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
        if name not in taken:
            stored = criteria.kinds.get(name)
            kind = known_kinds().get(stored.kind, Tensor) if stored else Tensor
            found.append(kind(name, criteria.outputs.get(name, criteria.default), stored))
    return found


def task_named(criteria: Criteria, name: str) -> Task:
    """The task behind a comparison."""
    declared = [task for task in declared_tasks(criteria) if task.name == name]
    return (declared or tasks_for(criteria, [name]))[-1]


def context_names(criteria: Criteria) -> list[str]:
    return [name for task in declared_tasks(criteria) for name in task.context]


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
    """`criteria` with the kind of each floating-point output, from the reference's outputs on some batches.

    `inputs` has the shapes of those batches, `stated` the kinds that the recipe gives, and `classes` the number of
    class names.
    """
    for name in stated or ():
        if name not in examples[0]:
            message = f'the graph has no output "{name}". {suggest(name, examples[0])}'
            raise InputError(message, key=("check", "kinds", name))
    batch_sizes = list(map(batch_size, inputs))
    image = next((shape for shape in inputs[0].values() if len(shape) == 4 and {shape[1], shape[3]} & {1, 3}), None)
    kinds = {}
    for task in tasks_for(criteria, examples[0]):
        if isinstance(task, Tensor) and examples[0][task.name].dtype.kind not in "biuOSU":
            batches = [outputs[task.name] for outputs in examples]
            axis, scales = (None, {}) if _is_one_per_sample(batches, batch_sizes) else find_scales(batches)
            with np.errstate(all="ignore"):  # NaN is for the comparison to report
                found = _recognise(Evidence(task.name, batches, bool(scales), classes, image), stated or {})
            columns = 0 if axis is None else batches[0].shape[axis]
            kinds[task.name] = found.model_copy(
                update={"column_axis": axis, "columns": columns, "column_scales": scales}
            )
    return criteria.model_copy(update={"kinds": kinds})


def _is_one_per_sample(batches: Sequence[Array], sizes: Sequence[int]) -> bool:
    return [batch.shape for batch in batches] == [(size,) for size in sizes[: len(batches)]]


def _recognise(evidence: Evidence, stated: Mapping[str, str]) -> OutputKind:
    kinds, key = known_kinds(), ("check", "kinds", evidence.name)
    name = stated.get(evidence.name)
    if name is None:
        usable = all(batch.size for batch in evidence.batches)
        name = next(name for name, kind in kinds.items() if kind is Tensor or (usable and kind.recognise(evidence)))
    elif name not in kinds:
        raise InputError(f'unknown kind "{name}". {suggest(name, kinds)}', key=key)
    if (settings := kinds[name].settings(evidence)) is None:
        shape = format_shape(evidence.batches[0].shape)
        raise InputError(f'"{evidence.name}" {shape} cannot be read as {name}. Choose another kind.', key=key)
    return OutputKind(kind=name, settings=settings)
