"""An attention block that transposes its scores or weights gets the form of `fuse_attention`.

The builder does not fuse such a block, and so writes out a matrix with every pair of tokens several times. YOLOv10,
YOLO11 and YOLO26 have one.
"""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.surgery.fusion.attention_writer import AttentionWriter
from trt_pipeline.surgery.fusion.rewriting import replace_block
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey


def rewrite(survey: Survey, softmax: gs.Node) -> str | None:
    block = survey.attentions[softmax.name]
    if not any(node.op == "Transpose" for node in block.nodes):
        return None
    writer = AttentionWriter(survey.matcher, plugin=False, half=False)
    replacement = replace_block(survey.model, survey.matcher, block, writer.build)
    return None if replacement.value is None else replacement.description


RULE = OptimizeRule(Survey.softmaxes, rewrite)
