"""A convolution that takes the mean of a softmax's distribution becomes a product and a sum.

YOLOv8's DFL head turns 16 logits into a distance that way. The builder writes out all the probabilities for a
convolution to read, but sums them inside the softmax's own kernel.
"""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.graph.pattern import op, tensor
from trt_pipeline.surgery.optimize.convolution import Convolution
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey

_MEAN = op("Conv", op("Softmax", tensor("logits")).then_maybe(lambda shares: op("Transpose", shares)))


def rewrite(survey: Survey, node: gs.Node) -> str | None:
    match = survey.matcher.first(_MEAN, node.outputs[0])
    if match is None or survey.matcher.obstacle(match.nodes, node.outputs[0]):
        return None
    found = Convolution.of(survey, node)
    if found is None or found.kernel.size != found.kernel.shape[1] or found.bias.any():
        return None
    if (found.strides > 1).any() or found.pads_before.any() or found.pads_after.any():
        return None
    layout = survey.layout(node)
    mean = layout.g.reduce("Sum", layout.value(node.inputs[0]) * found.kernel, 1, keepdims=True)
    layout.g.replace(node.outputs[0], mean)
    return "the mean of a softmax is now summed without a convolution"


RULE = OptimizeRule(lambda survey: survey.find("Conv"), rewrite)
