"""An extra output that nothing reads is dropped, such as MaxPool's indices."""

from __future__ import annotations

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    node = site.node
    has_past = node.op == "Attention" and site.optional(4)  # which ONNX only allows together with those outputs
    if len(node.outputs) < 2 or has_past or any(site.is_read(position) for position in range(1, len(node.outputs))):
        raise Declined
    inputs = [site.optional(position) for position in range(len(node.inputs))]
    site.replace(*site.g.node(node.op, inputs, [node.outputs[0].dtype], **node.attrs))


RULE = Rule(("Attention", "LayerNormalization", "MaxPool"), rewrite, "dropped the outputs that nothing reads")
