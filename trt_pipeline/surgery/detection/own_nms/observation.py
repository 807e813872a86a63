"""Running a model with its thresholds removed, so that even seeded inputs give detections to learn from."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.inference import forget_shapes
from trt_pipeline.graph.lookups import specs, static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.oracle.nms import Detections, to_corners
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.shapes import Tensors
from trt_pipeline.signature.heads.kept_rows import Found, Given, Observation, read_columns
from trt_pipeline.surgery.batching.probe import seeded_shapes
from trt_pipeline.surgery.detection.own_nms.filters import compared_with_constant
from trt_pipeline.surgery.detection.own_nms.nodes import Opened, find_picks
from trt_pipeline.surgery.detection.own_nms.reading import read_detections

#: Inputs from 0 to 1 suit images. Boxes that are fed in need the size of pixels to survive a rescale and a clip.
_GAINS = (1, 640, 160)
#: About how many detections the observation lets through.
_ROWS = 1100


def find_reading(original: Model, opened: Opened, given: Given) -> Found:
    picks, attempts = find_picks(original, opened), []
    for observation in _observe(opened):
        attempts.append(read_columns(observation, given, picks))
        if attempts[-1].reading.boxes:
            return attempts[-1]
    return attempts[0]


def observed_detections(found: Found) -> list[Detections]:
    observation, values = found.observation, dict(found.observation.values)
    if picks := found.reading.picks:
        values[picks.result] = observation.picks[:, 2] if picks.indices_only else observation.picks
        values[picks.scores] = observation.offered
    return read_detections(found.reading, values, observation.images)


def _observe(opened: Opened) -> Iterator[Observation]:
    compared: dict[float, list[str]] = {}  # each image of an unrolled batch has a filter of its own
    for tensor, limit in filter(None, map(compared_with_constant, opened.masks)):
        compared.setdefault(limit, []).append(tensor.name)
    model = opened.model.copy()
    nodes = [next(node for node in model.graph.nodes if node.name == nms.node.name) for nms in opened.nms_nodes]
    for node, nms in zip(nodes, opened.nms_nodes, strict=True):
        most = np.clip(nms.limits.per_class, 4, _ROWS // (static_size(node.inputs[1], 1) or 80) + 4)
        node.inputs[2] = gs.Constant(model.fresh_name("observation/most"), np.array([most], np.int64))
        node.inputs = list(node.inputs)[:4]
    forget_shapes(model)
    around = [tensor.name for node in nodes for tensor in (*node.inputs[:2], node.outputs[0])]
    session = Session(model, [*opened.outputs, *around, *chain(*compared.values())])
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
            values={name: values[name] for name in opened.outputs},
            score_threshold=opened.nms_nodes[0].limits.score_threshold,
            filters=[
                (np.concatenate([values[name].ravel() for name in names]), limit) for limit, names in compared.items()
            ],
            picks=np.concatenate(picks),
            corners=np.concatenate(corners),
            scores=np.concatenate(scores),
            offered=offered,
            images=images,
            batch=len(feeds[first.name]),
            dynamic=dynamic,
        )
