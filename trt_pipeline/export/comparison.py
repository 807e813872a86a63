"""Holding an exported graph to what the framework itself computed."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import CheckFailed
from trt_pipeline.export.exporter.job import Job
from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.model import Model
from trt_pipeline.ops import combined_nms
from trt_pipeline.oracle.metrics import compare_outputs
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.comparison import Comparison, Criteria, DetectionOutputs, DetectionTolerance, Tolerance
from trt_pipeline.shapes import Tensors

_SAME_DETECTION = DetectionTolerance(iou=0.999, score=1e-5)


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
        for comparison in _compare(model, expected, actual, tolerance):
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
    if all(comparison.passed for comparison in comparisons) or not (layout := _detections(model)):
        return comparisons
    # Rounding may swap two detections of nearly one score, which leaves the set as it was.
    criteria = Criteria(default=tolerance, detections=layout, detection_tolerance=_SAME_DETECTION)
    return compare_outputs(_zero_padded(expected, layout), _zero_padded(actual, layout), criteria)


def _detections(model: Model) -> DetectionOutputs | None:
    """The outputs of a CombinedNMS, if all four reach the graph's with no more than a cast or an offset."""
    for node in (node for node in model.graph.nodes if node.op == combined_nms.OP):
        reached = {_origin(tensor).name: tensor.name for tensor in model.graph.outputs}
        if len(names := [reached[tensor.name] for tensor in node.outputs if tensor.name in reached]) == 4:
            spec = combined_nms.read_node(node)
            return DetectionOutputs(
                layout="padded",
                **dict(zip(("boxes", "scores", "classes", "counts"), names, strict=True)),
                score_threshold=spec.score_threshold if np.isfinite(spec.score_threshold) else None,
                iou_threshold=spec.iou_threshold,
                max_detections=spec.rows,
            )
    return None


def _origin(tensor: gs.Tensor) -> gs.Tensor:
    while (node := producer(tensor)) is not None and node.op in ("Identity", "Cast", "Add"):
        variables = [each for each in node.inputs if constant_value(each) is None]
        if len(variables) != 1:
            break
        tensor = variables[0]
    return tensor


def _zero_padded(outputs: Tensors, layout: DetectionOutputs) -> Tensors:
    """An offset, as for classes that count from 1, reaches the unused rows too."""
    counts = outputs[layout.counts].astype(np.int64)
    padded = {**outputs, layout.counts: counts}
    for name in (layout.boxes, layout.scores, layout.classes):
        padded[name] = outputs[name].copy()
        padded[name][np.arange(padded[name].shape[1]) >= counts[:, None]] = 0
    return padded


def _cases(result: Job, folder: Path) -> Iterator[tuple[str, Tensors, Tensors]]:
    for index, label in enumerate(result["cases"]):
        with np.load(folder / f"case{index}.npz") as file:
            arrays = (file[f"arr_{position}"] for position in range(len(file)))
            feeds = {name: next(arrays) for name in result["inputs"]}
            yield label, feeds, {name: next(arrays) for name in result["outputs"]}
