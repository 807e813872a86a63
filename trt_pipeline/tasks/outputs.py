"""Comparing all of a model's outputs, each as its kind requires."""

from __future__ import annotations

from trt_pipeline.records.comparison import Comparison, Criteria
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.detections import CANDIDATES, compare_detections
from trt_pipeline.tasks.tensor import compare_arrays


def compare_outputs(expected: Tensors, actual: Tensors, criteria: Criteria) -> list[Comparison]:
    """One comparison for each expected output, and one for all those that hold detections."""
    names = [name for name in expected if name != CANDIDATES]
    if missing := [name for name in names if name not in actual]:
        return [Comparison(output=name, passed=False, problem="it is missing") for name in missing]
    comparisons = []
    if layout := criteria.detections:
        comparisons.append(compare_detections(expected, actual, layout, criteria.detection_tolerance))
        names = [name for name in names if name not in layout.names]
    for name in names:
        tolerance = criteria.outputs.get(name, criteria.default)
        comparisons.append(compare_arrays(name, expected[name], actual[name], tolerance))
    return comparisons
