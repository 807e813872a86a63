"""`optimize` on a head that takes its own top-k, as YOLOv10's and YOLO26's do."""

import numpy as np
import pytest

from tests.graphs import ops
from tests.surgery.passes import build, edit
from tests.surgery.yolo_models import images, v8
from trt_pipeline.graph.builder import Builder
from trt_pipeline.ops.nms.candidates import take_rows, to_corners
from trt_pipeline.records.engine import Totals

KEPT, CLASSES = 6, 16


def end_to_end(size="32,48", bins=4, adjust=lambda boxes: boxes, shift=0, width=4, also_gives_scores=False):
    model = v8(size, CLASSES, bins)
    g = Builder(model, "top")
    centres, scores = g.split(g.transpose(g.wrap(model.graph.outputs[0]), [0, 2, 1]), [4, CLASSES], 2)
    _, cells = g.top_k(g.reduce("Max", scores, 2), KEPT)
    best, pairs = g.top_k(g.reshape(take_rows(g, scores, cells, CLASSES), [0, -1]), KEPT)
    chosen = g.take_along(cells, pairs / CLASSES, 1)
    boxes = take_rows(g, adjust(to_corners(g, centres)), chosen - shift if shift else chosen, width)
    rows = g.output(g.concat([boxes, g.unsqueeze(best, 2)], 2), "rows", ["B", KEPT, width + 1])
    model.graph.outputs = [rows, *([g.output(scores, "scores", ["B", None, CLASSES])] if also_gives_scores else [])]
    model.tidy()
    return model


@pytest.mark.parametrize(("size", "bins"), [("32,48", 4), ("32,48", 1), ("H,W", 4)])
def test_only_the_chosen_boxes_are_decoded(size, bins):
    edited = edit(end_to_end(size, bins), "optimize")
    assert edited.record.details["chosen_boxes"] == 1
    assert "head" not in edited.model.tensors()
    edited.run(images=images())


@pytest.mark.parametrize(
    "options",
    [
        {"adjust": lambda boxes: boxes.builder.minimum(boxes, 20)},
        {"adjust": lambda boxes: boxes + np.float32([0, 0, 1, 1])},
        {"shift": 1},
        {"width": 2},
        {"also_gives_scores": True},
    ],
    ids=["clipped", "another decode", "an index that may be negative", "part of each row", "scores are an output"],
)
def test_any_other_head_stays(options):
    edited = edit(end_to_end(**options), "optimize")
    assert "chosen_boxes" not in edited.record.details and "GatherND" not in ops(edited.model)
    edited.run(images=images())


def test_the_builder_moves_fewer_bytes(tmp_path):
    def moved(*skipped):
        model = edit(end_to_end("256,256"), {"optimize": {"skip": list(skipped)}}).model
        model.graph.inputs[0].shape[0] = 2
        return Totals.of(build(model, tmp_path).kernels).bytes_moved

    assert moved() < moved("chosen_boxes")
