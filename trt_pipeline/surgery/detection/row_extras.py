"""Masks, keypoints and angles in the last columns of a model that gives a row for each detection."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.model import Model
from trt_pipeline.ops.nms.extras import draw_masks
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.records.head import Extra, Head, Part
from trt_pipeline.records.signature import Signature
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.heads.clues import mask_stride, read_clues, with_declared_extras
from trt_pipeline.surgery.editing import Sizes


class RowExtras(Record):
    kind: Extra
    keypoint_shape: tuple[int, int] | None = None
    prototypes: str | None = None
    mask_stride: tuple[float, float] | None = None

    @property
    def output(self) -> str:
        return f"detection_{self.kind}"

    @property
    def outputs(self) -> dict[str, str]:
        return {self.kind: self.output}

    def build(self, g: Builder, columns: Value, boxes: Value, used: Value) -> tuple[Value, Sizes]:
        """The output and one detection's shape in it, from `[B,K,W]`. `boxes` are zero where not `used`."""
        columns = g.where(g.unsqueeze(used, 2), columns.astype(np.float32), 0)
        if self.prototypes and self.mask_stride:
            maps = g.model.tensor(self.prototypes)
            return draw_masks(g, columns, g.wrap(maps), boxes, self.mask_stride), list(maps.shape[2:])
        shape = self.keypoint_shape or ()
        return g.reshape(columns, [0, 0, *shape]), list(shape)

    def expected(self, images: Sequence[numpy_nms.Detections], values: Tensors, rows: int) -> Array:
        """The same in numpy, from detections that carry their columns as `extras[kind]`."""
        finished = []
        for slot, image in enumerate(images):
            columns = image.extras[self.kind].astype(np.float32)
            if self.prototypes and self.mask_stride:
                maps = values[self.prototypes][slot].astype(np.float32)
                columns = numpy_nms.draw_masks(columns, maps, image.boxes, self.mask_stride)
            else:
                columns = columns.reshape(len(image), *self.keypoint_shape or ())
            finished.append(image.carrying(**{self.kind: columns}))
        return numpy_nms.pad_extra(finished, self.kind, rows)


def row_extras(model: Model, head: Head) -> RowExtras | None:
    if head.extras in ("none", "unknown"):
        return None
    stride = mask_stride(model, model.tensor(head.prototypes)) if head.prototypes else None
    return RowExtras(
        kind=head.extras, keypoint_shape=head.keypoint_shape, prototypes=head.prototypes, mask_stride=stride
    )


def find_row_extras(model: Model, width: int) -> RowExtras | None:
    """What `width` columns after a box, a score and a label are, if the metadata or the prototypes show it."""
    head = with_declared_extras(
        Head(parts=(Part(tensor="", width=6 + width),), labelled=True), read_clues(model, Signature())
    )
    return row_extras(model, head) if head.extra_channels == width else None
