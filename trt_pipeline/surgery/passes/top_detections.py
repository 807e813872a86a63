"""`top_detections`: a head that needs no NMS, such as DETR's or YOLOv10's, gives the four outputs of `nms`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.model import Model
from trt_pipeline.ops.nms.candidates import Scores, pick_candidates, take_rows
from trt_pipeline.ops.nms.packing import pack_with_sources, padded_shapes, used_rows
from trt_pipeline.ops.nms.settings import PADDED_OUTPUTS, NmsSettings
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.records.engine import MAX_TOP_K
from trt_pipeline.records.head import Head
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import AnyCase
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.heads.clues import RECIPE, Clues
from trt_pipeline.signature.heads.usual import query_head, with_usual_columns
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.detection.head_nodes import HeadNodes
from trt_pipeline.surgery.detection.head_options import (
    BoxFormatOption,
    HeadDetails,
    ImageSizeOption,
    model_clues,
    require_supported,
    top_options,
    with_stated,
)
from trt_pipeline.surgery.detection.nms_nodes import padded_detections
from trt_pipeline.surgery.detection.row_extras import RowExtras, row_extras
from trt_pipeline.tasks.detection.head import head_boxes, head_extras, head_scores, head_table


class TopDetectionsOptions(PassOptions):
    activation: Annotated[Literal["softmax", "sigmoid", "none"], AnyCase] | None = None
    """Turns logits into scores. `softmax` then drops the last class, "no object". Unset, logits fail."""
    score_threshold: float = 0.25
    """Keep scores above this."""
    max_detections: Annotated[int, Field(gt=0, le=MAX_TOP_K)] = 100
    """Rows for each image."""
    image_size: ImageSizeOption | None = None
    """Height and width, for boxes that are fractions of the image. `input` reads them from each batch."""
    box_format: BoxFormatOption | None = None
    """By default `centre` with `image_size` or angles, and otherwise `corners`. The outputs are corners."""
    y_first: bool | None = None
    """Whether y comes before x in a box."""
    transposed: bool = False
    """Whether a table is `[B,columns,Q]`."""
    boxes: str | None = None
    """The `[B,Q,4]` boxes, or the table that starts with them. By default, found among the outputs."""
    scores: str | None = None
    """The `[B,Q,C]` scores or logits, or `[B,Q]` beside `classes`."""
    classes: str | None = None
    """The `[B,Q]` labels."""
    labelled: bool | None = None
    """Whether a table has one score and a label after each box, or a score for each class. By default, labelled
    if it has six columns, or more that are masks, keypoints or an angle."""
    keypoint_shape: tuple[PositiveInt, Literal[2, 3]] | None = None
    """Of the keypoints after a table's labels, if the metadata does not give it."""

    @property
    def settings(self) -> NmsSettings:
        """No overlap is above 1, so nothing is suppressed."""
        return NmsSettings(self.score_threshold, 1.0, self.max_detections, self.max_detections, multi_label=True)


class TopDetectionsDetails(HeadDetails):
    extras: RowExtras | None = None

    @property
    def tensors(self) -> list[str]:
        return list(filter(None, [*self.head.tensors, self.head.prototypes]))


def apply(model: Model, options: TopDetectionsOptions, context: Context) -> Outcome:
    clues = model_clues(model, context.signature, options.image_size)
    head, g = _stated_head(model, options, clues), Builder(model, "top_detections")
    details = TopDetectionsDetails(head=head, clues=clues, extras=row_extras(model, head))
    nodes, extras = HeadNodes(g, head, clues.image), details.extras
    scores, (batch, count) = g.op("Identity", nodes.scores()), nodes.rows
    scores.tensor.shape = [batch, count, 1 if head.labelled else head.class_count]

    best = pick_candidates(g, nodes.boxes(), Scores(scores), options.settings, options.max_detections)
    *values, sources = pack_with_sources(g, best, best.valid, options.settings)
    index, used = sources.astype(np.int64), used_rows(g, values[0], options.max_detections)
    if head.labelled:
        values[3] = g.where(used, g.take_along(nodes.labels().astype(np.int32), index, 1), 0)
    names, shapes = list(PADDED_OUTPUTS), padded_shapes(batch, options.max_detections)
    if extras:
        extra, shape = extras.build(g, take_rows(g, nodes.extras(), index, head.extra_channels), values[1], used)
        values, names, shapes = [*values, extra], [*names, extras.output], [*shapes, [*shapes[-1], *shape]]
    others = [tensor for tensor in model.graph.outputs if tensor.name not in details.tensors]
    model.graph.outputs = [*map(g.output, values, names, shapes), *others]

    # A head that has taken its own top-k is full at that many rows.
    most = min(options.max_detections, count) if head.labelled and isinstance(count, int) else options.max_detections
    return Outcome(
        rewrote=[Rewrite(node=head.tensors[0], description=f"kept the best {options.max_detections} detections")],
        details=details.model_dump(mode="json"),
        exact_outputs=[name for name in names if name != "detection_masks"],
        detections=padded_detections(
            options.score_threshold, 1.0, most, extras.outputs if extras else {}, head.class_count
        ),
    )


def _stated_head(model: Model, options: TopDetectionsOptions, clues: Clues) -> Head:
    named = list(filter(None, [options.scores, options.classes]))
    head = with_stated(
        query_head(model, options.boxes, named, transposed=options.transposed),
        box_format=options.box_format,
        y_first=options.y_first,
        activation=options.activation,
        labelled=options.labelled,
        normalised=options.image_size is not None,
        strides=(),
        objectness=False,
        needs_nms=False,
    )
    head = with_usual_columns(
        head, clues.model_copy(update={"keypoint_shape": options.keypoint_shape or clues.keypoint_shape})
    )
    if head.activation == "softmax" and (head.labelled or head.class_count == 0):
        raise InputError('softmax needs a logit for each class and one for "no object".', key=("activation",))
    return head.settled(RECIPE, extras=head.extras)


def reference(options: TopDetectionsOptions, details: TopDetectionsDetails, before: Evaluate) -> Evaluate:
    head, extras, rows = details.head, details.extras, options.max_detections
    made = [*PADDED_OUTPUTS, *([extras.output] if extras else [])]

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        others = [name for name in names if name not in made]
        given = before(feeds, [*details.tensors, *others])
        table, size = head_table(head, given), details.size(feeds)
        require_supported("top_detections", details, feeds, table, top_options)
        found = []
        for slot, pair in enumerate(zip(head_boxes(head, table, size), head_scores(head, table), strict=True)):
            image = numpy_nms.find_candidates(*pair, options.settings)
            if head.labelled:
                image = replace(image, classes=table[slot, image.sources, 5])
            if extras:
                image = image.carrying(**{extras.kind: head_extras(head, table, size)[slot, image.sources]})
            found.append(image)
        arrays = [*numpy_nms.pad(found, rows), *([extras.expected(found, given, rows)] if extras else [])]
        kept = {name: values for name, values in given.items() if name in others or name not in details.tensors}
        return kept | dict(zip(made, arrays, strict=True))

    return evaluate


PASS = Pass(
    TopDetectionsOptions, apply, looks_for="head that needs no NMS", reference=reference, details=TopDetectionsDetails
)
