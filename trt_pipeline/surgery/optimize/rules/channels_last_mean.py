"""A mean over an image's pixels is taken with the channels last.

TensorRT-RTX keeps a convolution's result that way. For a mean over the last axes, as in squeeze-and-excite blocks and
before a classifier, it copies the whole image to channels first and back. This transpose cancels its own.
"""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import is_square
from trt_pipeline.graph.operators import POINTWISE
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey

#: How many pointwise nodes an activation may be spelled with.
_LONGEST_ACTIVATION = 12


def rewrite(survey: Survey, node: gs.Node) -> str | None:
    image = node.inputs[0]
    axes = [2, 3] if node.op == "GlobalAveragePool" else sorted(axis % 4 for axis in survey.facts.axes(node) or ())
    if len(survey.shape(image)) != 4 or axes != [2, 3] or not _follows_a_convolution(survey, image):
        return None
    if _is_statistic(survey, node):
        return None
    layout, keeps_axes = survey.layout(node), bool(node.attrs.get("keepdims", 1))
    g = layout.g
    mean = g.reduce("Mean", g.transpose(layout.value(image), [0, 2, 3, 1]), 1, 2)
    g.replace(node.outputs[0], g.unsqueeze(mean, 2, 3) if keeps_axes else mean)
    return "the mean is now taken with the channels last"


def _is_statistic(survey: Survey, mean: gs.Node) -> bool:
    """A norm's mean or variance. The builder and the precision stage know a norm by its usual spelling."""
    writer, readers = survey.writer(mean.inputs[0]), survey.matcher.readers(mean.outputs[0])
    return (writer is not None and (writer.op == "Pow" or is_square(writer))) or any(
        reader.op in ("Neg", "Sub") for reader in readers
    )


def _follows_a_convolution(survey: Survey, image: gs.Tensor) -> bool:
    nodes = [survey.writer(image)]
    for _ in range(_LONGEST_ACTIVATION):
        if any(node is not None and node.op == "Conv" for node in nodes):
            return True
        passed = [node for node in nodes if node is not None and node.op in (*POINTWISE, "BatchNormalization")]
        nodes = list({id(each): each for node in passed for each in map(survey.writer, node.inputs)}.values())
    return False


RULE = OptimizeRule(lambda survey: survey.find("GlobalAveragePool", "ReduceMean"), rewrite, only_for="rtx")
