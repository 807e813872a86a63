"""`replace_nms`: a model's own `NonMaxSuppression` gets fixed shapes, and its outputs become those of `nms`.

Only the node is swapped. What the model does around it, such as class offsets, gathering labels, a rescale or a
clip, stays as it was written, and `check` compares the result with the model's own detections.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.inference import forget_shapes
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.ops.nms.packing import padded_shapes, used_rows
from trt_pipeline.ops.nms.settings import PADDED_OUTPUTS
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.engine import MAX_TOP_K
from trt_pipeline.records.head import BoxFormat
from trt_pipeline.records.own_nms import DetectionColumns
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import AnyCase, Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.heads.kept_rows import Found, Given
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.detection.nms_advice import replacement_options
from trt_pipeline.surgery.detection.nms_nodes import padded_detections
from trt_pipeline.surgery.detection.own_nms.fixed_size import pack, swap_node
from trt_pipeline.surgery.detection.own_nms.nodes import OP, SCOPE, Opened, fold, has_own_nms, open_up
from trt_pipeline.surgery.detection.own_nms.observation import find_reading
from trt_pipeline.surgery.detection.own_nms.reading import (
    RIVALS,
    batch_of,
    read_detections,
    run_unsuppressed,
)
from trt_pipeline.surgery.detection.row_extras import RowExtras, find_row_extras
from trt_pipeline.surgery.recipe_text import recipe_lines
from trt_pipeline.tasks.detection.candidates import Candidates

_MOST_ROWS = 1000


class ReplaceNmsOptions(PassOptions):
    max_detections: Annotated[int, Field(gt=0, le=MAX_TOP_K)] | None = None
    """Rows for each image, best first. By default as many as the model can give, up to 1000."""
    boxes: str | None = None
    """The columns of the model's outputs that hold boxes, as in `y[0:4]`. By default, found from their values."""
    scores: str | None = None
    """The column of scores, as in `y[4]`, or a whole output."""
    classes: str | None = None
    """The column of classes, likewise."""
    box_format: Annotated[BoxFormat, AnyCase] | None = None
    """How the model's outputs give a box. `corner_size` is left, top, width and height. The result has corners."""


class ReplaceNmsDetails(Record):
    reading: DetectionColumns
    max_detections: int
    extras: RowExtras | None = None


class NoBoxes(InputError):
    """The model gives only what its NMS picked, or boxes that cannot be recognised."""

    #: The options of an `nms` step that reads the boxes from before the node, if they can be traced.
    instead: dict[str, Any] | None = None


def apply(model: Model, options: ReplaceNmsOptions, context: Context) -> Outcome:
    if not has_own_nms(model):
        return Outcome(rewrote=[])
    opened = open_up(model)
    found = find_reading(model, opened, Given(options.boxes, options.scores, options.classes, options.box_format))
    reading, extras = _complete_reading(model, opened, found)
    edited, nms, observation = opened.model, opened.nms_nodes[0], found.observation
    most = min(nms.limits.per_class, static_size(nms.node.inputs[1], 2) or _MOST_ROWS) * observation.classes
    picks = min(most, options.max_detections or _MOST_ROWS)
    rows = _rows_for_each_image(opened, found, picks)
    size = min(rows, picks)
    wanted = options.max_detections or size
    if reading.first_image_only:  # or the engine would take more images and ignore them
        for tensor in edited.graph.inputs:
            if tensor.shape and static_size(tensor, 0) is None:
                tensor.shape[0] = 1

    g = Builder(edited, SCOPE)
    picked = [swap_node(g, each, size, dynamic=reading.images is None) for each in opened.nms_nodes]
    fold(edited, [value.tensor for values in picked for value in values])
    values = pack(g, opened, reading, picked, rows=rows, size=size, wanted=wanted)

    batch = reading.images or max(edited.graph.inputs, key=lambda tensor: len(tensor.shape)).shape[0]
    names, shapes = list(PADDED_OUTPUTS), padded_shapes(batch, wanted)
    if extras:
        values[4], shape = extras.build(g, values[4], values[1], used_rows(g, values[0], wanted))
        names, shapes = [*names, extras.output], [*shapes, [*shapes[-1], *shape]]
    kept = {tensor.name for tensor in model.graph.outputs} - {*opened.outputs, extras and extras.prototypes}
    others = [tensor for tensor in edited.graph.outputs if tensor.name in kept]
    edited.graph.outputs = [*map(g.output, values, names, shapes), *others]
    model.graph, model.header, model.node_headers = edited.graph, edited.header, edited.node_headers

    notes = [*opened.notes, f"took {reading.describe()}"]
    if observation.images < observation.batch:
        notes.append("the model gives the detections of its first image only")
    if size == _MOST_ROWS and not options.max_detections:
        notes.append(f"kept the best {size} detections of an image. Raise max_detections for more")
    return Outcome(
        rewrote=[
            Rewrite(node=each.node.name, description=f"rebuilt it to give {wanted} rows") for each in opened.nms_nodes
        ],
        notes=notes,
        details=ReplaceNmsDetails(reading=reading, max_detections=wanted, extras=extras).model_dump(mode="json"),
        exact_outputs=[name for name in names if name != "detection_masks"],
        detections=padded_detections(
            reading.score_threshold, nms.limits.iou_threshold, size, extras.outputs if extras else {}
        ),
    )


def _complete_reading(original: Model, opened: Opened, found: Found) -> tuple[DetectionColumns, RowExtras | None]:
    """Raises unless everything that the model says about a detection reaches the new outputs."""
    nodes, reading, unread = len(opened.nms_nodes), found.reading, found.unread
    if nodes > 1 and found.observation.images != found.observation.batch:
        raise InputError(
            f"the model has {nodes} {OP} nodes, which are not one for each image. Cut it before them with prune, "
            "and add nms."
        )
    if reading.boxes is None:
        raise _no_boxes(original, opened)
    if not unread:
        return reading, None
    # They run to the end of their output. A saturated keypoint confidence among them looks like a whole number.
    part = unread[0].model_copy(update={"stop": unread[0].width})
    extras = find_row_extras(opened.model, part.stop - part.start)
    if extras is None or extras.kind == "angles" or not all(map(part.holds, unread)):
        raise InputError(
            f"each detection has more values, from {unread[0]} on, which are neither masks nor keypoints that the "
            "metadata describes, and would be lost. If they are scores or classes, name them with those keys."
        )
    return reading.model_copy(update={"extras": {extras.kind: part}}), extras


def _no_boxes(original: Model, opened: Opened) -> NoBoxes:
    nodes = [node for node in original.graph.nodes if node.op == OP]
    instead = replacement_options(nodes[0]) if len(nodes) == 1 else None
    error = NoBoxes(
        f"found no boxes in {quoted(opened.outputs)}. Name their columns with boxes and box_format. If the model "
        "gives none, take [B,N,4] boxes and [B,N,C] scores from before any filtering:"
        f"{recipe_lines('nms', instead or {'boxes': 'BOXES', 'scores': 'SCORES'})}"
    )
    error.instead = instead
    return error


def _rows_for_each_image(opened: Opened, found: Found, picks: int) -> int:
    """How many rows the model's outputs have for that many picks. It may cut the list short, or pad it."""
    boxes, model, images = found.reading.boxes, opened.model.copy(), len(found.observation.offered)
    assert boxes is not None
    forget_shapes(model)
    rows = np.pad(np.repeat(np.arange(images), picks)[:, None], ((0, 0), (0, 2)))
    fed = {nms.node.outputs[0].name: rows for nms in opened.nms_nodes}
    try:
        outputs = Session(model, [boxes.tensor], inputs=list(fed)).run({**found.observation.feeds, **fed})
    except OracleError as error:
        raise InputError(f"the nodes after the NMS cannot take {picks} rows. Lower max_detections. {error}") from error
    return len(boxes.of(outputs)) // found.observation.images


def reference(options: ReplaceNmsOptions, details: ReplaceNmsDetails, before: Evaluate) -> Evaluate:
    reading, rows, extras = details.reading, details.max_detections, details.extras
    made = [*PADDED_OUTPUTS, *([extras.output] if extras else [])]
    sources = [*reading.tensors, *([extras.prototypes] if extras and extras.prototypes else [])]

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        others = [name for name in names if name not in made]
        given = before(feeds, list(dict.fromkeys([*sources, *others])))
        found = [image[:rows] for image in read_detections(reading, given, reading.images or batch_of(feeds))]
        arrays = [*numpy_nms.pad(found, rows), *([extras.expected(found, given, rows)] if extras else [])]
        values = {name: array for name, array in given.items() if name in others or name not in sources}
        if rivals := run_unsuppressed(reading, before, feeds, given):
            # The spare row says that no limit was reached: here there is none.
            values = Candidates.of([image[:RIVALS] for image in rivals], RIVALS + 1).beside(values)
        return values | dict(zip(made, arrays, strict=True))

    return evaluate


PASS = Pass(ReplaceNmsOptions, apply, looks_for=f"{OP} node", reference=reference, details=ReplaceNmsDetails)
