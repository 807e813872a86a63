"""`split(activation(conv(x)))` becomes `activation(conv(x))` for each part, with that part's filters.

The builder copies each part out of a split tensor, and again into any concatenation. A convolution of its own writes
the part where it is needed.
"""

from __future__ import annotations

import math

import onnx_graphsurgeon as gs

from trt_pipeline.graph.operators import POINTWISE
from trt_pipeline.graph.sizes import Dims
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.optimize.cuts import Cut, all_cuts, cuts_of, first_cuts
from trt_pipeline.surgery.optimize.region import grow_region
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey
from trt_pipeline.text import counted

_PASSED = POINTWISE | {"BatchNormalization", "Conv", "Reshape"}


def rewrite(survey: Survey, node: gs.Node) -> str | None:
    if not (own := cuts_of(survey, node)):
        return None
    region = grow_region(survey, own, lambda each: each.op in _PASSED)
    convolutions = [member.node for member in region.find("Conv")]
    if len(convolutions) != 1 or region.computed_operands():
        return None
    [convolution], cuts = convolutions, all_cuts(survey, node)
    weights = survey.weight(convolution.inputs[1])
    assert weights is not None
    filters, inputs = weights.shape[:2]
    rows = [row for cut in cuts for row in cut.rows]
    if len(set(rows)) < len(rows):
        raise Declined("its parts overlap, so some filters would run twice")
    read_again = (len(cuts) - 1) * inputs * math.prod(convolution.attrs.get("strides", ()))
    if read_again > 2 * _copied_channels(survey, cuts, filters):
        raise Declined("reading the convolution's input once for each part would move more than the copies do")
    region.replace([(cut, region.compute(cut.rows)) for cut in cuts])
    return f'"{convolution.name}" became {counted(len(cuts), "convolution")}, one for each part that is read'


def _copied_channels(survey: Survey, cuts: list[Cut], filters: int) -> float:
    """Each is read and written once more. A pointwise reader takes its part in passing."""
    length = survey.shape(cuts[0].source)[cuts[0].axis]
    assert isinstance(length, int)
    total = 0.0
    joined: dict[str, Dims] = {}
    for cut in cuts:
        readers = survey.readers(cut.result)
        joined.update((node.name, survey.shape(node.outputs[0])[1:2]) for node in readers or () if node.op == "Concat")
        if readers is None or any(node.op not in (*POINTWISE, "Concat") for node in readers):
            total += filters * len(cut.rows) / length
    return total + sum(width for widths in joined.values() for width in widths if isinstance(width, int))


RULE = OptimizeRule(first_cuts, rewrite)
