"""`fuse_attention`: every softmax(QK)V becomes the form that TensorRT fuses, or a `FusedAttention` node."""

from __future__ import annotations

from trt_pipeline.graph.model import Model
from trt_pipeline.records.surgery import Outcome
from trt_pipeline.surgery.contract import Context, Pass
from trt_pipeline.surgery.fusion.attention_writer import AttentionWriter
from trt_pipeline.surgery.fusion.attentions import find_attentions
from trt_pipeline.surgery.fusion.rewriting import FusionOptions, collector_paused, prepare, rewrite_all


@collector_paused()
def apply(model: Model, options: FusionOptions, context: Context) -> Outcome:
    matcher = prepare(model)
    rewriter = AttentionWriter(matcher, options.target == "plugin", context.precision == "fp16")
    return rewrite_all(model, matcher, find_attentions(model, matcher), rewriter.build, options.target)


PASS = Pass(FusionOptions, apply, looks_for="attention block")
