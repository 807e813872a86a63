"""All of a model's outputs: the task of each, and comparing each as its kind requires."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from trt_pipeline.errors import InputError
from trt_pipeline.records.comparison import Comparison, Criteria, OutputKind, Tolerance
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.context import context_names_of, is_context
from trt_pipeline.tasks.detection.detections import DetectionsTask
from trt_pipeline.tasks.padding import with_masks
from trt_pipeline.tasks.registry import defined
from trt_pipeline.tasks.task import Measure, Task
from trt_pipeline.tasks.tensor import Tensor

#: The default limits on an INT8 or FP8 graph's detections.
QUANTISED_DETECTIONS = DetectionsTask.quantised


def known_kinds() -> dict[str, type[Tensor]]:
    """The kinds of single output."""
    return {kind.kind: kind for kind in defined("KIND")}


def find_measure(name: str) -> Measure:
    """A later release's bundle may have measures that this one lacks."""
    tables = (kind.measures for kind in (DetectionsTask, *defined("KIND"), *defined("EXTRA")))
    return next((table[name] for table in tables if name in table), Measure(name))


def declared_tasks(criteria: Criteria) -> list[Task]:
    """Those that a pass declared, which span several outputs."""
    return [DetectionsTask(criteria.detections, criteria.detection_tolerance)] if criteria.detections else []


def tasks_of(signature: Signature) -> list[Task]:
    """The tasks that read a model's answers. A later release's kind is handed over as a plain tensor."""
    plain = signature.judged_by(Criteria(default=Tolerance()))
    kinds = known_kinds()
    singles = [kinds.get(found.kind, Tensor)(name, plain.default, found) for name, found in plain.kinds.items()]
    return [*declared_tasks(plain), *singles]


def tasks_for(criteria: Criteria, names: Iterable[str]) -> list[Task]:
    """The tasks that together judge the outputs `names`."""
    tasks = declared_tasks(criteria)
    taken = {name for task in tasks for name in (*task.outputs, *task.context)}
    for name in names:
        if name not in taken and not is_context(name):
            found = criteria.kinds.get(name) or OutputKind()
            kind = known_kinds().get(found.judged_as, Tensor)
            tasks.append(kind(name, criteria.outputs.get(name, criteria.default), found))
    return tasks


def require_known_kinds(signature: Signature) -> None:
    """Judging a later release's kind as a plain tensor would pass what its own measures fail."""
    for name, meaning in signature.outputs.items():
        for kind in {meaning.kind, meaning.judged_as} - {DetectionsTask.kind, *known_kinds()}:
            raise InputError(f'this release cannot judge "{name}", which is of the kind {kind}. Upgrade trt-pipeline.')


def task_named(criteria: Criteria, name: str) -> Task:
    """The task behind a comparison."""
    declared = [task for task in declared_tasks(criteria) if task.name == name]
    return (declared or tasks_for(criteria, [name]))[-1]


def context_names(criteria: Criteria) -> list[str]:
    """The tensors that the reference may give beside the outputs."""
    own = (name for output in criteria.kinds for name in context_names_of(output))
    return [*(name for task in declared_tasks(criteria) for name in task.context), *own]


def with_context(signature: Signature, feeds: Tensors, values: Tensors) -> Tensors:
    """Of the reference's `values`, the outputs and what the passes gave beside them, with what the feeds show."""
    names = context_names(signature.judged_by(Criteria(default=Tolerance())))
    found = {name: values[name] for name in (*signature.outputs, *names) if name in values}
    found = with_masks(feeds, found, besides=(*signature.grouped_outputs, *names))
    for context in defined("CONTEXT"):
        found |= context(signature, feeds, found)
    return found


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


def smooth_excess(comparisons: Iterable[Comparison], criteria: Criteria) -> float:
    """`excess` without the measures that count changed answers, which jump about on a few samples, if others exist."""
    smooth = [(without_counts(item, criteria), item) for item in comparisons]
    return excess((one if one.metrics else item for one, item in smooth), criteria)


def without_counts(comparison: Comparison, criteria: Criteria) -> Comparison:
    measures = task_named(criteria, comparison.output).measures
    metrics = {name: value for name, value in comparison.metrics.items() if measures[name].noise != 0}
    return comparison.model_copy(update={"metrics": metrics, "passed": bool(comparison.metrics) or comparison.passed})
