"""A YOLO head that takes its own top-k decodes only the boxes that it chose.

YOLOv10 and YOLO26 decode every cell, join and transpose the lot, and then keep 300 rows. The best scores and the
chosen rows can be read from the convolutions' own outputs, as `nms` does, so that nothing of that size is written.
"""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.pattern import op, tensor
from trt_pipeline.graph.walk import skip_back
from trt_pipeline.ops.nms.levels import Levels
from trt_pipeline.surgery.detection.yolo_decode import find_decode
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey

_COLUMN = op("Unsqueeze", tensor("index")).noted("column")
_ROWS = op("GatherElements", tensor("table"), op("Expand", _COLUMN) | op("Tile", _COLUMN))


def rewrite(survey: Survey, best: gs.Node) -> str | None:
    scores = best.inputs[0]
    if len(survey.shape(scores)) != 3 or list(survey.facts.axes(best) or ()) not in ([2], [-1]):
        return None
    gathers = {node.name: (node, index) for node in survey.find("GatherElements") if (index := _index(survey, node))}
    tables = {node.inputs[0].name: node.inputs[0] for node, _ in gathers.values()}
    for boxes in (table for table in tables.values() if table is not scores and survey.shape(table)[2] == 4):
        if not (head := find_decode(survey.model, boxes, scores, None)) or head.decode.anchors:
            continue
        readers = [node for table in (boxes, scores) for node in survey.readers(table) or [None] if node is not best]
        if any(node is None or node.name not in gathers for node in readers):
            raise Declined("something else reads all of its boxes or scores")
        g = Builder(survey.model, best.name)
        logits = [*map(g.wrap, head.logits)]
        predictions = Levels(g, head.decode, logits).predictions()
        # The sigmoid stays before the maximum. After it, its last digit could reorder scores that nearly tie.
        classes = g.op("Sigmoid", g.concat([g.reshape(level, [0, 0, -1]) for level in logits[1::2]], 2))
        keepdims = bool(best.attrs.get("keepdims", 1))
        g.replace(best.outputs[0], g.reduce("Max", g.transpose(classes, [0, 2, 1]), 2, keepdims=keepdims))
        for node, index in (gathers[reader.name] for reader in readers if reader):
            rows = g.wrap(index).astype("int64")
            g.replace(
                node.outputs[0],
                predictions.scores_at(rows) if node.inputs[0] is scores else predictions.boxes_at(rows, rows),
            )
        return "only the boxes that the top-k chose are now decoded"
    return None


def _index(survey: Survey, node: gs.Node) -> gs.Tensor | None:
    """`[B,K]`, if the node takes whole rows of a table `[B,N,W]` at places that a top-k gave."""
    match, table = survey.matcher.first(_ROWS, node.outputs[0]), survey.shape(node.inputs[0])
    if match is None or len(table) != 3 or node.attrs.get("axis", 0) % 3 != 1:
        return None
    column, taken = survey.shape(match.noted("column")[0]), survey.shape(node.inputs[1])
    takes_rows = len(survey.shape(match["index"])) == 2 and column[2:] == (1,) and taken == (*column[:2], table[2])
    return match["index"] if takes_rows and _is_from_top_k(match["index"]) else None


def _is_from_top_k(index: gs.Tensor) -> bool:
    """Such an index never counts from the end."""
    index = skip_back(index, ("Cast", "GatherElements", "Identity"))
    return (node := producer(index)) is not None and node.op == "TopK" and index is node.outputs[1]


RULE = OptimizeRule(lambda survey: survey.find("ReduceMax"), rewrite)
