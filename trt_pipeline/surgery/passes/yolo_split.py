"""`yolo_split`: a YOLO head becomes `boxes [B,N,4]`, as corners, `scores [B,N,C]`, and whatever else it holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import producer, static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.ops.nms.candidates import to_corners
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Context, Evaluate, Pass
from trt_pipeline.surgery.detection.nms_inputs import EXTRA_INPUTS, PROTOTYPES
from trt_pipeline.surgery.detection.yolo_layout import HeadLayout, YoloSplitOptions, read_layout
from trt_pipeline.tasks.detection import yolo_head

#: Fewer boxes than this show nothing about their format.
_TELLING = 32


def apply(model: Model, options: YoloSplitOptions, context: Context) -> Outcome:
    found = read_layout(model, options)
    head, axis = model.tensor(found.head), found.channel_axis
    prototypes = model.tensor(found.prototypes) if found.prototypes else None
    last_piece = _last_piece(model, head, found)
    g = Builder(model, "yolo_split")
    raw = g.wrap(head).astype(np.float32)

    def by_row(part: Value) -> Value:
        return part if axis == 2 else g.transpose(part, [0, 2, 1])

    def channels(cut: slice) -> Value:
        return raw[..., cut] if axis == 2 else raw[:, cut]

    boxes, scores = by_row(channels(slice(4))), channels(found.class_channels)
    scores = by_row(scores * channels(slice(4, 5)) if found.layout == "v5" else scores)
    rows = [head.shape[0], head.shape[3 - axis]] if head.shape else [None, None]
    outputs = [
        g.output(to_corners(g, boxes) if found.box_format == "centre" else boxes, "boxes", [*rows, 4]),
        g.output(scores, "scores", [*rows, found.classes]),
    ]
    if found.extras != "none":
        rest = channels(slice(-found.extra_channels, None)) if last_piece is None else g.wrap(last_piece)
        shape, rest = _extra_shape(found), by_row(rest.astype(np.float32))
        rest = rest if len(shape) == 1 else g.reshape(rest, [0, 0, *shape])
        outputs.append(g.output(rest, EXTRA_INPUTS[found.extras], [*rows, *shape]))
    if prototypes is not None:
        outputs.append(g.output(g.wrap(prototypes).astype(np.float32), PROTOTYPES, prototypes.shape))

    others = [tensor for tensor in model.graph.outputs if tensor is not head and tensor is not prototypes]
    model.graph.outputs = outputs + others
    parts = "boxes and scores" if found.extras == "none" else f"boxes, scores and {found.extras}"
    dropped = (static_size(head, axis) or 0) - (found.class_channels.stop or 0) if found.extras == "none" else 0
    return Outcome(
        rewrote=[Rewrite(node=found.head, description=f"split a {found.layout} head into {parts}")],
        notes=[f"dropped the {dropped} channels after the scores. Set extras to keep them"] if dropped > 0 else [],
        details=found.model_dump(mode="json"),
        exact_outputs=[tensor.name for tensor in outputs[: 2 if found.extras == "masks" else 3]],
    )


def _last_piece(model: Model, head: gs.Tensor, found: HeadLayout) -> gs.Tensor | None:
    """The extras before they were joined to the rest, so that reading them does not need the whole head."""
    node = producer(head)
    if not found.extra_channels or node is None or node.op != "Concat" or node.attrs["axis"] % 3 != found.channel_axis:
        return None
    shape = Facts(model)[node.inputs[-1]].shape
    return node.inputs[-1] if shape and shape[found.channel_axis] == found.extra_channels else None


def _extra_shape(found: HeadLayout) -> tuple[int, ...]:
    """For one box."""
    return found.keypoint_shape or (() if found.extras == "angles" else (found.extra_channels,))


def reference(options: YoloSplitOptions, found: HeadLayout, before: Evaluate) -> Evaluate:
    sources = [found.head, *filter(None, [found.prototypes])]
    made = {"boxes", "scores", EXTRA_INPUTS.get(found.extras), found.prototypes and PROTOTYPES}

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        others = [name for name in names if name not in made]
        values = before(feeds, [*sources, *others])
        head, *prototypes = (values[name].astype(np.float32, copy=False) for name in sources)
        values = {name: array for name, array in values.items() if name in others or name not in sources}
        rows = np.moveaxis(head, found.channel_axis, 2)
        if problem := _misreading(rows, options, found):
            raise InputError(f'yolo_split: "{found.head}" {problem}', key=("surgery",))
        values["boxes"] = numpy_nms.to_corners(rows[..., :4]) if found.box_format == "centre" else rows[..., :4]
        values["scores"] = rows[..., found.class_channels] * (rows[..., 4:5] if found.layout == "v5" else 1)
        if found.extras != "none":
            rest = rows[..., -found.extra_channels :]
            values[EXTRA_INPUTS[found.extras]] = rest.reshape(*rows.shape[:2], *_extra_shape(found))
        if prototypes:
            values[PROTOTYPES] = prototypes[0]
        return values

    return evaluate


def _misreading(rows: Array, options: YoloSplitOptions, found: HeadLayout) -> str | None:
    """What the head's values on the samples say against the way that it was read."""
    end = found.class_channels.stop
    scores = rows[..., 4:end]
    low, high = scores.min(initial=0), scores.max(initial=0)
    if low < -1e-3 or high > 1 + 1e-3:
        return (
            f"is not a decoded YOLO {found.layout} head: its scores run from {low:.3g} to {high:.3g}, not from 0 "
            "to 1. Check layout and transposed, and set extras if masks, keypoints or angles follow the scores."
        )
    if rows.shape[1] < _TELLING or not np.isfinite([low, high, rows[..., :4].sum()]).all():
        return None
    if options.box_format is None and yolo_head.box_format(rows[..., :4]) == "corners":
        return "seems to hold corners, not centres and sizes. Set box_format to corners, or to centre if it does not."
    some = scores[:, :: 1 + rows.shape[1] // 1024]  # enough for a median
    if found.by_shape and (seen := yolo_head.has_objectness(some)) not in (None, found.layout == "v5"):
        return (
            f"has the shape of a {found.layout} head, but its scores show {'an' if seen else 'no'} objectness. "
            f"Set layout: {'v5' if seen else 'v8'} and transposed: true, or layout: {found.layout} if they mislead."
        )
    one_is_dropped = options.extras == "auto" and found.extras == "none" and end == rows.shape[2] - 1
    if one_is_dropped and np.abs(rows[..., -1]).max() <= 2 * np.pi:
        return "has one channel after its scores, which may be an angle. Set extras to angles, or to none to drop it."
    return None


PASS = Pass(YoloSplitOptions, apply, looks_for="YOLO head", reference=reference, details=HeadLayout)
