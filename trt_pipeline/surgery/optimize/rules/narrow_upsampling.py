"""A transposed convolution with very few filters becomes a 1x1 convolution and a `DepthToSpace`.

The builder pads the filters to eight and then copies the real ones out, all at the full resolution. That is how text
detectors and small segmenters end. Where the taps do not overlap, each can be a filter of its own instead.
"""

from __future__ import annotations

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey

_MOST_FILTERS = 4


def rewrite(survey: Survey, node: gs.Node) -> str | None:
    weights, attrs = survey.weight(node.inputs[1]), node.attrs
    given = [survey.weight(tensor) for tensor in node.inputs[2:] if tensor.name]
    if weights is None or weights.ndim != 4 or any(bias is None for bias in given):
        return None
    channels, filters, side, _ = weights.shape
    tiles = list(weights.shape[2:]) == attrs.get("strides") == [side, side] and set(attrs.get("dilations", [1])) == {1}
    padded = any([*attrs.get("pads", ()), *attrs.get("output_padding", ())]) or "output_shape" in attrs
    if not tiles or padded or side == 1 or filters > _MOST_FILTERS or attrs.get("group", 1) != 1:
        return None
    layout = survey.layout(node)
    g = layout.g
    kernel = g.constant(np.ascontiguousarray(weights.transpose(2, 3, 1, 0)).reshape(-1, channels, 1, 1))
    biases = [g.constant(np.tile(bias, side * side)) for bias in given if bias is not None]
    taps = g.op("Conv", layout.value(node.inputs[0]), kernel, *biases, kernel_shape=[1, 1])
    g.replace(node.outputs[0], g.op("DepthToSpace", taps, blocksize=side, mode="DCR"))
    return "it became a 1x1 convolution and a DepthToSpace"


RULE = OptimizeRule(lambda survey: survey.find("ConvTranspose"), rewrite)
