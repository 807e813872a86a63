"""Finding the boxes and scores that `nms` works on, and what rides along with them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph import pattern
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import computed_from, producer, specs, static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.pattern import Matcher, op
from trt_pipeline.ops.nms.candidates import Scores
from trt_pipeline.records.head import Extra
from trt_pipeline.signature.heads.clues import mask_stride
from trt_pipeline.signature.heads.usual import boxes_and_scores

#: The outputs that `nms` carries along unasked, which are those that `yolo_split` gives.
EXTRA_INPUTS: dict[str, str] = {"masks": "mask_coefficients", "keypoints": "box_keypoints", "angles": "box_angles"}
PROTOTYPES = "mask_prototypes"
_EXTRA_FORMS = {"masks": "[B,N,M]", "keypoints": "[B,N,P,D]", "angles": "[B,N]"}


@dataclass(frozen=True)
class NmsInputs:
    boxes: gs.Tensor
    scores: gs.Tensor
    #: 2 for `[B,N,C]`, 1 for `[B,C,N]`.
    class_axis: int


@dataclass(frozen=True)
class ExtraInputs:
    tables: dict[Extra, gs.Tensor]
    prototypes: gs.Tensor | None = None
    #: The height and width of a mask's pixel, in the boxes' units.
    mask_stride: tuple[float, float] | None = None

    @property
    def mask_region(self) -> tuple[float, float, float, float] | None:
        """The corners of what the masks span, if their size is fixed."""
        if self.prototypes is None or self.mask_stride is None:
            return None
        rows, columns = static_size(self.prototypes, 2), static_size(self.prototypes, 3)
        return (0, 0, columns * self.mask_stride[1], rows * self.mask_stride[0]) if rows and columns else None

    @property
    def tensors(self) -> list[gs.Tensor]:
        return [*self.tables.values(), *([] if self.prototypes is None else [self.prototypes])]


def find_inputs(model: Model, boxes_name: str | None, scores_name: str | None, layout: str) -> NmsInputs:
    boxes, scores = boxes_and_scores(model, boxes_name, scores_name, {"bnc": 2, "bcn": 1}.get(layout))
    return NmsInputs(model.tensor(boxes.tensor), model.tensor(scores.tensor), scores.channel_axis or 2)


def find_extras(
    model: Model, boxes: gs.Tensor, named: Mapping[Extra, str | None], prototypes: str | None, stride: float | None
) -> ExtraInputs:
    """The tensors that the recipe names, or else the outputs that have the usual names."""
    outputs = {output.name: output for output in model.graph.outputs}
    found = {kind: model.tensor(name) if name else outputs.get(EXTRA_INPUTS[kind]) for kind, name in named.items()}
    tables = {kind: table for kind, table in found.items() if table is not None}
    for kind, table in tables.items():
        counts = {static_size(table, 1), static_size(boxes, 1)} - {None}
        if table.shape is None or len(table.shape) != len(_EXTRA_FORMS[kind].split(",")) or len(counts) > 1:
            given = " and ".join(map(str, specs([table, boxes])))
            raise InputError(f"{kind} need a tensor {_EXTRA_FORMS[kind]}, with a row for each box, but got {given}.")
    if "masks" not in tables:
        return ExtraInputs(tables)
    maps = model.tensor(prototypes) if prototypes else outputs.get(PROTOTYPES)
    if maps is None or len(maps.shape or ()) != 4:
        raise InputError("masks need prototypes, [B,M,h,w]. Name them with mask_prototypes.")
    return ExtraInputs(tables, maps, (stride, stride) if stride else mask_stride(model, maps))


def objectness_head(model: Model, inputs: NmsInputs) -> tuple[gs.Tensor, bool] | None:
    """The `[B,N,5+C]` whose class scores times objectness are the scores, and whether the boxes are its centres."""
    facts, cut = Facts(model), op("Slice", pattern.tensor("head")).noted("cut")
    matcher = Matcher(model, facts)

    def channels(part: gs.Tensor) -> list[float | None]:
        """Start, end and axis."""
        return [facts.scalar(bound) for bound in part.inputs[0].inputs[1:]]

    if inputs.class_axis != 2 or not (product := matcher.first(cut * cut, inputs.scores)):
        return None
    classes, objectness = map(channels, product.noted("cut"))
    if objectness != [4, 5, -1] or classes[::2] != [5, -1] or len(classes) != 3 or (classes[1] or -1) < 0:
        return None
    centre, size = (op("Split", cut).noted(name) for name in ("centre", "size"))
    box = matcher.first(op("Concat", centre - size / 2, centre + size / 2), inputs.boxes)
    if not box or box["head"] is not product["head"] or any(channels(part) != [0, 4, -1] for part in box.noted("cut")):
        return product["head"], False
    halves = zip(box.noted("centre"), box.noted("size"), strict=True)
    return product["head"], all(list(first.inputs[0].outputs) == [first, second] for first, second in halves)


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
    downstream = computed_from(model.graph, {inputs.boxes.name, inputs.scores.name})
    return [tensor for tensor in model.graph.outputs if tensor.name not in downstream]
