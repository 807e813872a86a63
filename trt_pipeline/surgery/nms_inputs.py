"""Finding the boxes and scores that `nms` works on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.lookups import producer, specs, static_size
from trt_pipeline.graph.model import Model, dependencies
from trt_pipeline.ops.nms.candidates import Scores
from trt_pipeline.surgery.passes import yolo_split


@dataclass(frozen=True)
class NmsInputs:
    boxes: gs.Tensor
    scores: gs.Tensor
    #: 2 for `[B,N,C]`, 1 for `[B,C,N]`.
    class_axis: int


def find_inputs(model: Model, boxes_name: str | None, scores_name: str | None, layout: str) -> NmsInputs:
    if boxes_name and scores_name:
        boxes, scores = model.tensor(boxes_name), model.tensor(scores_name)
    else:
        boxes, scores = _output_pair(model)
    pair = " and ".join(map(str, specs([boxes, scores])))
    ranks = {len(tensor.shape) for tensor in (boxes, scores) if tensor.shape is not None}
    if ranks - {3} or static_size(boxes, 2) not in (4, None):
        raise InputError(f"needs boxes [B,N,4] and scores [B,N,C] or [B,C,N], but got {pair}.")

    def agreement(class_axis: int) -> int:
        """1 if that leaves the scores as many rows as the boxes, -1 if it cannot, 0 if unknown."""
        if boxes.shape is None or scores.shape is None:
            return 0
        rows, other = boxes.shape[1], scores.shape[3 - class_axis]
        if isinstance(rows, int) == isinstance(other, int):
            return 1 if rows == other or not isinstance(rows, int) else -1
        return 0

    class_axis = {"bnc": 2, "bcn": 1}.get(layout) or max((2, 1), key=agreement)
    if agreement(class_axis) < 0:
        raise InputError(f"{pair} have different numbers of boxes. Check the tensors and scores_layout.")
    return NmsInputs(boxes, scores, class_axis)


def yolo_v5_head(inputs: NmsInputs) -> gs.Tensor | None:
    """The FP32 head, if `yolo_split` made both the boxes and the scores from one in the v5 layout."""
    decode, product = producer(inputs.boxes), producer(inputs.scores)
    if decode is None or product is None or (decode.op, product.op, inputs.class_axis) != ("Concat", "Mul", 2):
        return None
    cut = producer(product.inputs[0])
    ours = all(node and node.name.startswith(f"{yolo_split.SCOPE}/") for node in (decode, product, cut))
    return cut.inputs[0] if ours and cut and cut.op == "Slice" else None


def untransposed_scores(g: Builder, inputs: NmsInputs) -> Scores:
    """The scores before any last transpose, which NMS then applies to its candidates only."""
    tensor, class_axis = inputs.scores, inputs.class_axis
    node = producer(tensor)
    if node is not None and node.op == "Transpose" and node.attrs.get("perm") == [0, 2, 1]:
        tensor, class_axis = node.inputs[0], 3 - class_axis
    scores = g.wrap(tensor).astype(np.float32)
    if scores.tensor is not tensor:
        scores.tensor.shape = tensor.shape
    return Scores(scores, class_axis)


def unrelated_outputs(model: Model, inputs: NmsInputs) -> list[gs.Tensor]:
    """The outputs that stay. The pair itself and whatever follows it, such as another NMS, are replaced."""
    downstream = {inputs.boxes.name, inputs.scores.name}
    for node in model.graph.nodes:
        if any(tensor.name in downstream for tensor in dependencies(node)):
            downstream.update(tensor.name for tensor in node.outputs)
    return [tensor for tensor in model.graph.outputs if tensor.name not in downstream]


def _output_pair(model: Model) -> tuple[gs.Tensor, gs.Tensor]:
    outputs = {tensor.name: tensor for tensor in model.graph.outputs}
    if "boxes" in outputs and "scores" in outputs:
        return outputs["boxes"], outputs["scores"]
    if len(outputs) == 2:
        # With four classes both look like boxes, so a name decides, and then the order.
        boxes, scores = sorted(
            outputs.values(),
            key=lambda tensor: (static_size(tensor, 2) != 4, "box" not in tensor.name.lower()),
        )
        return boxes, scores
    raise InputError(
        f"needs a pair of boxes and scores, but the model gives {', '.join(map(str, specs(outputs.values())))}. "
        "Put yolo_split first, or name the tensors with boxes and scores."
    )
