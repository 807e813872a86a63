"""`reshape(transpose(reshape(k)))` becomes `transpose(k)`.

That is how PyTorch's dynamo exporter swaps the last two axes of attention's keys. The builder takes two copies for it,
and none for a plain transpose.
"""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.surgery.fusion.block import View
from trt_pipeline.surgery.fusion.operands import before_transpose
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey


def rewrite(survey: Survey, reshape: gs.Node) -> str | None:
    result = reshape.outputs[0]
    axes = tuple(range(len(survey.shape(result))))
    if not axes or (view := before_transpose(survey.matcher, View(result, axes))) is None:
        return None
    layout = survey.layout(reshape)
    order = [axis for axis in view.axes if axis is not None]
    layout.g.replace(result, layout.transpose(layout.value(view.tensor), order))
    return "a transpose between two reshapes became a plain one"


RULE = OptimizeRule(lambda survey: survey.find("Reshape"), rewrite)
