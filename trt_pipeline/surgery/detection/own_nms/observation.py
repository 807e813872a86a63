"""Running a model with its thresholds removed, so that even seeded inputs give detections to learn from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.inference import forget_shapes
from trt_pipeline.graph.lookups import specs, static_size
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.oracle.nms import to_corners
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.batching.probe import seeded_shapes
from trt_pipeline.surgery.detection.own_nms.nodes import Opened

#: Inputs from 0 to 1 suit images. Boxes that are fed in need the size of pixels to survive a rescale and a clip.
_GAINS = (1, 640, 160)
#: About how many detections the observation lets through.
_ROWS = 1100


@dataclass(frozen=True)
class Observation:
    feeds: Tensors
    #: The outputs that follow the NMS, and any tensors that were asked for.
    values: Tensors
    #: What the nodes kept: `[M,3]` of image, class and box, with the corners and scores that the nodes saw.
    picks: Array
    corners: Array
    scores: Array
    #: The last node's scores, `[B,C,N]`, and how many images all the nodes saw.
    offered: Array
    images: int
    #: The batch that was fed, and whether the model would take another.
    batch: int
    dynamic: bool

    @property
    def classes(self) -> int:
        return int(self.offered.shape[1])


def observe(opened: Opened, watch: Sequence[str] = ()) -> Iterator[Observation]:
    model = opened.model.copy()
    nodes = [next(node for node in model.graph.nodes if node.name == nms.node.name) for nms in opened.nms_nodes]
    for node, nms in zip(nodes, opened.nms_nodes, strict=True):
        most = np.clip(nms.limits.per_class, 4, _ROWS // (static_size(node.inputs[1], 1) or 80) + 4)
        node.inputs[2] = gs.Constant(model.fresh_name("observation/most"), np.array([most], np.int64))
        node.inputs = list(node.inputs)[:4]
    forget_shapes(model)
    around = [tensor.name for node in nodes for tensor in (*node.inputs[:2], node.outputs[0])]
    session = Session(model, [*opened.outputs, *around, *watch])
    first = max(specs(model.graph.inputs), key=lambda spec: len(spec.shape))
    dynamic = first.shape[0] == -1

    def attempt(gain: int) -> tuple[Tensors, Tensors]:
        failure = None
        for batch in (2, 1) if dynamic else (1,):
            for sized in seeded_shapes(model, batch):
                seeded = synthetic_feeds(model, sized)
                feeds = {name: each * gain if each.dtype.kind == "f" else each for name, each in seeded.items()}
                try:
                    return feeds, session.run(feeds)
                except OracleError as error:
                    failure = failure or error
        raise InputError(f"the model does not run on seeded inputs, so its outputs cannot be read. {failure}")

    for gain in _GAINS:
        feeds, values = attempt(gain)
        picks, corners, scores, images = [], [], [], 0
        for node in nodes:
            boxes, offered, kept = (values[tensor.name] for tensor in (*node.inputs[:2], node.outputs[0]))
            boxes = to_corners(boxes) if node.attrs.get("center_point_box", 0) else boxes
            picks.append(kept + np.array([images, 0, 0]))
            corners.append(boxes[kept[:, 0], kept[:, 2]])
            scores.append(offered[tuple(kept.T)])
            images += len(offered)
        yield Observation(
            feeds=feeds,
            values={name: values[name] for name in (*opened.outputs, *watch)},
            picks=np.concatenate(picks),
            corners=np.concatenate(corners),
            scores=np.concatenate(scores),
            offered=offered,
            images=images,
            batch=len(feeds[first.name]),
            dynamic=dynamic,
        )
