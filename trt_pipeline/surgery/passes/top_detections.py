"""`top_detections`: a head that needs no NMS, such as DETR's or YOLOv10's, gives the four outputs of `nms`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import onnx_graphsurgeon as gs
from pydantic import Field, PositiveInt
from scipy.special import expit, softmax

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import specs, static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.ops.nms.candidates import Scores, pick_candidates, take_rows, to_corners
from trt_pipeline.ops.nms.packing import pack_with_sources, padded_shapes, used_rows
from trt_pipeline.ops.nms.settings import PADDED_OUTPUTS, NmsSettings
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.records.engine import MAX_TOP_K
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import AnyCase, Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.detection.nms_nodes import padded_detections
from trt_pipeline.surgery.detection.row_extras import RowExtras, find_row_extras
from trt_pipeline.tasks.detection import query_head, yolo_head

#: Fewer boxes than this show nothing about their format.
_TELLING = 32


class TopDetectionsOptions(PassOptions):
    activation: Annotated[Literal["softmax", "sigmoid", "none"], AnyCase] | None = None
    """Turns logits into scores. `softmax` then drops the last class, "no object". Unset, logits fail."""
    score_threshold: float = 0.25
    """Keep scores above this."""
    max_detections: Annotated[int, Field(gt=0, le=MAX_TOP_K)] = 100
    """Rows for each image."""
    image_size: tuple[PositiveInt, PositiveInt] | Literal["input"] | None = None
    """Height and width, for boxes that are fractions of the image. `input` reads them from each batch."""
    box_format: Annotated[Literal["corners", "centre", "center"], AnyCase] | None = None
    """By default `centre` with `image_size` or angles, and otherwise `corners`. The outputs are corners."""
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


class TopDetectionsDetails(Record):
    boxes: str
    scores: str | None = None
    """`None` if they are in the table of boxes, as are any labels."""
    classes: str | None = None
    labelled: bool
    centres: bool
    extras: RowExtras | None = None
    image: str | None = None
    """The input whose size the boxes are fractions of, with the axis of its height."""
    height_axis: int = 2

    @property
    def tensors(self) -> list[str]:
        prototypes = self.extras.prototypes if self.extras else None
        return list(filter(None, [self.boxes, self.scores, self.classes, prototypes]))


def apply(model: Model, options: TopDetectionsOptions, context: Context) -> Outcome:
    head = _find_head(model, options)
    table, g = model.tensor(head.boxes), Builder(model, "top_detections")
    rows = g.wrap(table).astype(np.float32)
    scores, labels = _scores_and_labels(g, rows, head, options)
    boxes = to_corners(g, rows[..., :4]) if head.centres else rows[..., :4]
    if head.image:
        image = g.wrap(model.tensor(head.image))
        height, width = (g.size(image, axis) for axis in (head.height_axis, head.height_axis + 1))
        boxes = boxes * g.dims([width, height, width, height]).astype(np.float32)
    elif isinstance(options.image_size, tuple):
        boxes = boxes * (options.image_size[::-1] * 2)

    best = pick_candidates(g, boxes, Scores(scores), options.settings, options.max_detections)
    *values, sources = pack_with_sources(g, best, best.valid, options.settings)
    index, used = sources.astype(np.int64), used_rows(g, values[0], options.max_detections)
    if labels is not None:
        values[3] = g.where(used, g.take_along(labels.astype(np.int32), index, 1), 0)
    names, shapes = list(PADDED_OUTPUTS), padded_shapes(table.shape[0], options.max_detections)
    if head.extras:
        extra, shape = head.extras.build(g, take_rows(g, rows, index, g.size(rows, 2))[..., 6:], values[1], used)
        values, names, shapes = [*values, extra], [*names, head.extras.output], [*shapes, [*shapes[-1], *shape]]
    others = [tensor for tensor in model.graph.outputs if tensor.name not in head.tensors]
    model.graph.outputs = [*map(g.output, values, names, shapes), *others]

    # A head that has taken its own top-k is full at that many rows.
    most = min(options.max_detections, (head.labelled and static_size(table, 1)) or options.max_detections)
    classes = None if head.labelled else static_size(scores.tensor, 2)
    return Outcome(
        rewrote=[Rewrite(node=head.boxes, description=f"kept the best {options.max_detections} detections")],
        details=head.model_dump(mode="json"),
        exact_outputs=[name for name in names if name != "detection_masks"],
        detections=padded_detections(
            options.score_threshold, 1.0, most, head.extras.outputs if head.extras else {}, classes
        ),
    )


def _find_head(model: Model, options: TopDetectionsOptions) -> TopDetectionsDetails:
    outputs = model.graph.outputs
    tables = [tensor for tensor in outputs if len(tensor.shape or ()) == 3]
    # With four classes both look like boxes, so a name decides.
    narrow = sorted((each for each in tables if static_size(each, 2) == 4), key=lambda each: "box" not in each.name)
    if len(tables) > 1 and not narrow and not options.boxes:
        narrow = [each for each in tables if "box" in each.name.lower() and static_size(each, 2) is None]
    boxes = model.tensor(options.boxes) if options.boxes else next(iter(narrow or tables), None)
    if boxes is None or len(boxes.shape or ()) != 3 or not (options.boxes or narrow or len(tables) == 1):
        raise InputError(
            f"needs [B,Q,4] boxes beside scores, or one table [B,Q,6] or [B,Q,4+C], but the model gives "
            f"{', '.join(map(str, specs(outputs)))}. Name the tensors with boxes and scores."
        )
    width, extras, scores, classes = static_size(boxes, 2), None, None, None
    if options.scores or width == 4 or (width is None and len(tables) > 1):
        scores, classes = _beside(model, boxes, options)
        labelled = classes is not None
    else:
        if width and width > 6 and options.labelled is not False:
            extras = find_row_extras(model, width - 6, options.keypoint_shape)
        by_default = (width == 6 and not options.activation) or extras is not None
        labelled = by_default if options.labelled is None else options.labelled
        if (width or 0) < 5 + labelled or (labelled and width != 6 and not extras):
            raise InputError(
                f"cannot read the columns of {specs([boxes])[0]}. A labelled table has a box, a score and a class, and "
                "then only masks, keypoints or an angle. Set labelled: false, or keypoint_shape."
            )
    centred = options.image_size is not None or (extras is not None and extras.kind == "angles")
    head = TopDetectionsDetails(
        boxes=boxes.name,
        scores=scores,
        classes=classes,
        labelled=labelled,
        centres=centred if options.box_format is None else options.box_format != "corners",
        extras=extras,
    )
    if options.image_size != "input":
        return head
    images = [tensor for tensor in model.graph.inputs if len(tensor.shape or ()) == 4]
    if len(images) != 1:
        raise InputError("the model has no single input of images. Give height and width.", key=("image_size",))
    return head.model_copy(update={"image": images[0].name, "height_axis": 2 - (static_size(images[0], 3) in (1, 3))})


def _beside(model: Model, boxes: gs.Tensor, options: TopDetectionsOptions) -> tuple[str, str | None]:
    """The names of the scores, and of any labels."""
    if options.scores:
        found = [model.tensor(name) for name in filter(None, [options.scores, options.classes])]
    else:
        others = [tensor for tensor in model.graph.outputs if tensor is not boxes]
        tables = [tensor for tensor in others if len(tensor.shape or ()) == 3]
        lists = [tensor for tensor in others if len(tensor.shape or ()) == 2]
        logits = [tensor for tensor in tables if "logit" in tensor.name.lower()]
        found = logits or tables or sorted(lists, key=lambda tensor: np.dtype(tensor.dtype).kind != "f")
        found = found if tables or len({np.dtype(tensor.dtype).kind == "f" for tensor in found}) == 2 else []
    rows = {static_size(tensor, 1) for tensor in (boxes, *found)} - {None}
    if [len(tensor.shape or ()) for tensor in found] not in ([3], [2, 2]) or len(rows) > 1:
        raise InputError(
            f"needs scores [B,Q,C], or scores and classes [B,Q], beside {specs([boxes])[0]}, but the model gives "
            f"{', '.join(map(str, specs(model.graph.outputs)))}. Name them with scores and classes."
        )
    return found[0].name, found[1].name if found[1:] else None


def _scores_and_labels(
    g: Builder, rows: Value, head: TopDetectionsDetails, options: TopDetectionsOptions
) -> tuple[Value, Value | None]:
    source = g.model.tensor(head.scores or head.boxes)
    count, classes, labels = static_size(source, 1), static_size(source, 2), None
    if head.classes:
        scores, labels = g.unsqueeze(g.wrap(source).astype(np.float32), 2), g.wrap(g.model.tensor(head.classes))
    elif head.scores:
        scores = g.wrap(source).astype(np.float32)
    elif head.labelled:
        scores, labels = rows[..., 4:5], g.squeeze(rows[..., 5:6], 2)
    else:
        scores, classes = rows[..., 4:], classes and classes - 4
    if options.activation == "softmax":
        if head.labelled or classes == 1:
            raise InputError('softmax needs a logit for each class and one for "no object".', key=("activation",))
        scores, classes = g.op("Softmax", scores, axis=2)[..., :-1], classes and classes - 1
    else:
        scores = g.op("Sigmoid" if options.activation == "sigmoid" else "Identity", scores)
    scores.tensor.shape = [source.shape[0], count, 1 if head.labelled else classes]
    return scores, labels


def reference(options: TopDetectionsOptions, head: TopDetectionsDetails, before: Evaluate) -> Evaluate:
    made = [*PADDED_OUTPUTS, *([head.extras.output] if head.extras else [])]

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        others = [name for name in names if name not in made]
        given = before(feeds, [*head.tensors, *others])
        rows = given[head.boxes].astype(np.float32)
        scores = given[head.scores].astype(np.float32) if head.scores else rows[..., 4 : 5 if head.labelled else None]
        scores = scores.reshape(*rows.shape[:2], -1)
        if problem := _misreading(rows, scores, options, head):
            raise InputError(f"top_detections: {problem}", key=("surgery",))
        if options.activation in ("softmax", "sigmoid"):
            scores = softmax(scores, axis=2)[..., :-1] if options.activation == "softmax" else expit(scores)
        boxes = numpy_nms.to_corners(rows[..., :4]) if head.centres else rows[..., :4]
        size = feeds[head.image].shape[head.height_axis :][:2] if head.image else options.image_size or (1, 1)
        boxes = boxes * np.array(size[::-1] * 2, np.float32)

        found = []
        for slot, pair in enumerate(zip(boxes, scores, strict=True)):
            image = numpy_nms.find_candidates(*pair, options.settings)
            if head.labelled:
                labels = given[head.classes][slot] if head.classes else rows[slot, :, 5]
                image = replace(image, classes=labels[image.sources])
            found.append(image.carrying(**{head.extras.kind: rows[slot, image.sources, 6:]}) if head.extras else image)
        extras = [head.extras.expected(found, given, options.max_detections)] if head.extras else []
        results = dict(zip(made, (*numpy_nms.pad(found, options.max_detections), *extras), strict=True))
        return {name: values for name, values in given.items() if name in others or name not in head.tensors} | results

    return evaluate


def _misreading(rows: Array, scores: Array, options: TopDetectionsOptions, head: TopDetectionsDetails) -> str | None:
    """What the head's values on the samples say against the way that it was read."""
    name, boxes = head.scores or head.boxes, rows[..., :4]
    if not (np.isfinite(rows).all() and np.isfinite(scores).all()):
        return None
    if options.activation is None and (scores.min() < -1e-3 or scores.max() > 1 + 1e-3):
        return (
            f'the scores in "{name}" run from {scores.min():.3g} to {scores.max():.3g}, not from 0 to 1. Set '
            "activation to softmax or sigmoid if they are logits, or to none to take them as they are."
        )
    if head.labelled and not head.classes and (rows[..., 5] % 1).any():
        return f'the sixth column of "{name}" does not hold class labels. Set labelled: false if it holds scores.'
    if rows.shape[1] < _TELLING:
        return None
    if (
        options.labelled is None
        and not (head.labelled or head.scores)
        and query_head.is_labelled(rows)
        and rows[..., 5].max() > 1
    ):
        return f'the sixth column of "{name}" seems to hold class labels. Set labelled, and keypoint_shape if needed.'
    if options.box_format is None and (boxes[..., 2:] >= 0).all():
        seen = yolo_head.box_format(boxes)
        if (head.centres and seen == "corners") or not (head.centres or query_head.mostly_ordered(boxes)):
            return f'"{head.boxes}" seems to hold {seen} boxes. Set box_format, and image_size if they are fractions.'
    return None


PASS = Pass(
    TopDetectionsOptions, apply, looks_for="head that needs no NMS", reference=reference, details=TopDetectionsDetails
)
