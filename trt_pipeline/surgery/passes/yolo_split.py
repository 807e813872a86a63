"""`yolo_split`: a YOLO head becomes `boxes [B,N,4]`, as corners, and `scores [B,N,C]`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import onnx_graphsurgeon as gs
from pydantic import PositiveInt

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.lookups import specs, static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.ops.nms.candidates import to_corners
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import AnyCase
from trt_pipeline.shapes import Array, Tensors, format_shape
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions

SCOPE = "yolo_split"
_FORMS = {"v5": "[B,N,5+C]", "v8": "[B,4+C,N]"}
_CHANNEL_AXIS = {"v5": 2, "v8": 1}
_FIRST_CLASS = {"v5": 5, "v8": 4}


class YoloSplitOptions(PassOptions):
    layout: Annotated[Literal["v5", "v8", "auto"], AnyCase] = "auto"
    """`v5` is `[B,N,5+C]` with objectness, `v8` is `[B,4+C,N]` without. `auto` takes the longer axis for N."""
    tensor: str | None = None
    """The head. By default, the graph's only output of rank 3."""
    classes: PositiveInt | None = None
    """The number of classes, if other channels (masks, keypoints) follow them."""


def apply(model: Model, options: YoloSplitOptions, context: Context) -> Outcome:
    head = model.tensor(options.tensor) if options.tensor else _find_head(model)
    layout = guess_layout(head) if options.layout == "auto" else options.layout
    described = f'"{head.name}" {format_shape(head.shape or ())}'
    if layout is None:
        raise InputError(f"cannot tell whether {described} is a v5 or a v8 head. Set layout.")
    first, channels = _FIRST_CLASS[layout], static_size(head, _CHANNEL_AXIS[layout])
    wrong_rank = head.shape is not None and len(head.shape) != 3
    if wrong_rank or (channels is not None and channels < first + (options.classes or 1)):
        raise InputError(
            f"{described} is not a YOLO {layout} head, which is {_FORMS[layout]}. "
            "Check layout and classes, or name the head with tensor."
        )
    classes = options.classes or (channels and channels - first)
    class_channels = slice(first, classes and first + classes)
    details = {"head": head.name, "layout": layout, "classes": classes}

    g = Builder(model, SCOPE)
    raw = g.wrap(head).astype(np.float32)
    batch, count = (head.shape[0], head.shape[3 - _CHANNEL_AXIS[layout]]) if head.shape else (None, None)
    if layout == "v5":
        geometry, scores = raw[..., :4], raw[..., class_channels] * raw[..., 4:5]
    else:
        geometry, scores = (g.transpose(part, [0, 2, 1]) for part in (raw[:, :4], raw[:, class_channels]))
    corners = to_corners(g, geometry)

    others = [tensor for tensor in model.graph.outputs if tensor is not head]
    pair = [
        g.output(corners, "boxes", [batch, count, 4]),
        g.output(scores, "scores", [batch, count, classes]),
    ]
    model.graph.outputs = pair + others
    return Outcome(
        rewrote=[Rewrite(node=str(details["head"]), description=f"split a {layout} head into boxes and scores")],
        details=details,
        exact_outputs=["boxes", "scores"],
    )


def guess_layout(head: gs.Tensor) -> Literal["v5", "v8"] | None:
    """A head has more boxes than channels, and only the number of boxes can be dynamic."""
    middle, last = static_size(head, 1), static_size(head, 2)
    if middle == last:
        return None
    return "v5" if middle is None or (last is not None and last < middle) else "v8"


def _find_head(model: Model) -> gs.Tensor:
    outputs = model.graph.outputs
    heads = [tensor for tensor in outputs if tensor.shape is None or len(tensor.shape) == 3]
    if len(heads) != 1:
        raise InputError(
            f"a YOLO head is one output of shape {' or '.join(_FORMS.values())}, but the model gives "
            f"{', '.join(map(str, specs(outputs)))}. Name the head with tensor, or remove the pass."
        )
    return heads[0]


def reference(options: YoloSplitOptions, details: Mapping[str, Any], before: Evaluate) -> Evaluate:
    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        others = [name for name in names if name not in ("boxes", "scores")]
        values = before(feeds, [details["head"], *others])
        head = values[details["head"]].astype(np.float32, copy=False)
        if details["head"] not in others:
            del values[details["head"]]
        rows = head if details["layout"] == "v5" else head.transpose(0, 2, 1)
        first = _FIRST_CLASS[details["layout"]]
        rows = rows[..., : first + (details["classes"] or rows.shape[2])]
        _require_probabilities(rows[..., 4:], details)
        values["boxes"] = numpy_nms.to_corners(rows[..., :4])
        values["scores"] = rows[..., 5:] * rows[..., 4:5] if details["layout"] == "v5" else rows[..., 4:]
        return values

    return evaluate


def _require_probabilities(scores: Array, details: Mapping[str, Any]) -> None:
    low, high = scores.min(initial=0), scores.max(initial=0)
    if low < -1e-3 or high > 1 + 1e-3:
        raise InputError(
            f'yolo_split: "{details["head"]}" is not a decoded YOLO {details["layout"]} head: its scores run '
            f"from {low:.3g} to {high:.3g}, not from 0 to 1. Check layout, and set classes if masks or "
            "keypoints follow the scores.",
            key=("surgery",),
        )


PASS = Pass(YoloSplitOptions, apply, looks_for="YOLO head", reference=reference)
