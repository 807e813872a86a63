"""Comparing an exported graph with what the framework itself computed."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from trt_pipeline.errors import CheckFailed
from trt_pipeline.export.exporter.job import Job
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.comparison import Comparison, Criteria, Tolerance
from trt_pipeline.shapes import Tensors
from trt_pipeline.surgery.detection.framework_nms import criteria_as_sets
from trt_pipeline.tasks.outputs import compare_outputs
from trt_pipeline.tasks.padding import with_masks


def compare_with_framework(model: Model, result: Job, folder: Path, tolerance: Tolerance) -> list[Comparison]:
    """One comparison for each output in each of the exporter's cases. Any difference raises `CheckFailed`."""
    session = Session(model)
    comparisons = []
    for label, feeds, expected in _cases(result, folder):
        try:
            actual = session.run(feeds)
        except OracleError as error:
            raise CheckFailed(
                f"the framework runs the model at {label}, but {error}\n"
                "The export has probably fixed a size that should be dynamic. Use the size itself in the model's "
                "code, not int() or len() of it, or export at one batch size and add the dynamic_batch pass."
            ) from error
        for comparison in _compare(model, with_masks(feeds, expected), actual, tolerance):
            if not comparison.passed:
                raise CheckFailed(
                    f'the exported graph differs from the framework in "{comparison.output}" at {label}: '
                    f"{comparison.problem}.\nLook for randomness, or a branch on a tensor's value or size. "
                    'If the inputs need another range, set their "values"; if it is only rounding, "tolerance".'
                )
            comparisons.append(comparison.model_copy(update={"output": f"{comparison.output} at {label}"}))
    return comparisons


def _compare(model: Model, expected: Tensors, actual: Tensors, tolerance: Tolerance) -> list[Comparison]:
    comparisons = compare_outputs(expected, actual, Criteria(default=tolerance))
    if all(comparison.passed for comparison in comparisons):
        return comparisons
    # Rounding may swap two rows of nearly one score, which leaves the set as it was.
    criteria = criteria_as_sets(model, tolerance) or Criteria(default=tolerance)
    return compare_outputs(expected, _with_queries_in_order(model, expected, actual), criteria)


def _with_queries_in_order(model: Model, expected: Tensors, actual: Tensors) -> Tensors:
    """RT-DETR's layers go on with the queries that a TopK picks, in an order that means nothing."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    flow = Flow(model)
    # A mixture of experts has a TopK too, but its rows are tokens, whose order counts.
    counts = [rows.shape[1] for rows in expected.values() if rows.ndim == 3]
    picked = flow.downstream(node.outputs[1] for node in flow.find("TopK") if constant_value(node.inputs[1]) in counts)
    decoded = flow.downstream(node.outputs[0] for node in flow.find("Gemm", "MatMul") if node.inputs[0].name in picked)
    names = [name for name, rows in expected.items() if name in decoded and rows.ndim == 3]
    if len({side[name].shape[:2] for name in names for side in (expected, actual)}) != 1:
        return actual
    wanted, got = (np.concatenate([side[name] for name in names], axis=2) for side in (expected, actual))
    if wanted.shape != got.shape or not (np.isfinite(wanted).all() and np.isfinite(got).all()):
        return actual
    order = np.array([linear_sum_assignment(cdist(*pair))[1] for pair in zip(wanted, got, strict=True)])
    return {**actual, **{name: np.take_along_axis(actual[name], order[..., None], axis=1) for name in names}}


def _cases(result: Job, folder: Path) -> Iterator[tuple[str, Tensors, Tensors]]:
    for index, label in enumerate(result["cases"]):
        with np.load(folder / f"case{index}.npz") as file:
            arrays = (file[f"arr_{position}"] for position in range(len(file)))
            feeds = {name: next(arrays) for name in result["inputs"]}
            yield label, feeds, {name: next(arrays) for name in result["outputs"]}
