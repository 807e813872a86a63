"""`yolo_split`: a YOLO head becomes `boxes [B,N,4]`, as corners, `scores [B,N,C]`, and whatever else it holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.model import Model
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.heads.objections import against_dropping
from trt_pipeline.surgery.contract import Context, Evaluate, Pass
from trt_pipeline.surgery.detection.head_nodes import HeadNodes
from trt_pipeline.surgery.detection.head_options import HeadDetails, require_supported, split_options
from trt_pipeline.surgery.detection.nms_inputs import EXTRA_INPUTS, PROTOTYPES
from trt_pipeline.surgery.detection.yolo_options import YoloSplitOptions, stated_head
from trt_pipeline.tasks.detection.head import head_boxes, head_extras, head_scores, head_table


def apply(model: Model, options: YoloSplitOptions, context: Context) -> Outcome:
    details = stated_head(model, context.signature, options)
    head, g = details.head, Builder(model, "yolo_split")
    sources = [model.tensor(name) for name in filter(None, [*head.tensors, head.prototypes])]
    nodes = HeadNodes(g, head, details.clues.image)
    results = {"boxes": (nodes.boxes(), [*nodes.rows, 4]), "scores": (nodes.scores(), [*nodes.rows, head.class_count])}
    if head.extras != "none":
        extras = nodes.extras() if len(head.extra_shape) == 1 else g.reshape(nodes.extras(), [0, 0, *head.extra_shape])
        results[EXTRA_INPUTS[head.extras]] = extras, [*nodes.rows, *head.extra_shape]
    if head.prototypes:
        results[PROTOTYPES] = g.wrap(sources[-1]).astype(np.float32), sources[-1].shape
    others = [tensor for tensor in model.graph.outputs if all(tensor is not source for source in sources)]
    model.graph.outputs = [g.output(value, name, shape) for name, (value, shape) in results.items()] + others

    parts = "boxes and scores" if head.extras == "none" else f"boxes, scores and {head.extras}"
    family = "YOLOX" if head.strides else "v5" if head.objectness else "v8"
    dropped = (head.width or 0) - (head.score_channels.stop or 0) if head.extras == "none" else 0
    return Outcome(
        rewrote=[Rewrite(node=head.tensors[0], description=f"split a {family} head into {parts}")],
        notes=[f"dropped the {dropped} channels after the scores. Set extras to keep them"] if dropped > 0 else [],
        details=details.model_dump(mode="json"),
        exact_outputs=list(results)[: 2 if head.extras == "masks" else 3],
    )


def reference(options: YoloSplitOptions, details: HeadDetails, before: Evaluate) -> Evaluate:
    head = details.head
    sources = [*head.tensors, *filter(None, [head.prototypes])]
    made = {"boxes", "scores", EXTRA_INPUTS.get(head.extras), head.prototypes and PROTOTYPES}

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        others = [name for name in names if name not in made]
        given = before(feeds, [*sources, *others])
        table, size = head_table(head, given), details.size(feeds)
        require_supported("yolo_split", details, feeds, table, split_options)
        if options.extras == "auto" and (objection := against_dropping(head, table)):
            raise InputError(f"yolo_split: {objection}", key=("surgery",))
        values = {name: array for name, array in given.items() if name in others or name not in sources}
        values |= {"boxes": head_boxes(head, table, size), "scores": head_scores(head, table)}
        if head.extras != "none":
            values[EXTRA_INPUTS[head.extras]] = head_extras(head, table, size)
        if head.prototypes:
            values[PROTOTYPES] = given[head.prototypes].astype(np.float32, copy=False)
        return values

    return evaluate


PASS = Pass(YoloSplitOptions, apply, looks_for="YOLO head", reference=reference, details=HeadDetails)
