"""`split(activation(conv(x)))` becomes `activation(conv(x))` for each part, with that part's filters.

The builder copies each part out of a split tensor, and again into any concatenation. A convolution of its own writes
the part where it is needed.
"""

from __future__ import annotations

import math

import onnx_graphsurgeon as gs

from trt_pipeline.surgery.fusion.layout import Declined
from trt_pipeline.surgery.optimize.cuts import Cut, all_cuts, cuts_of, first_cuts
from trt_pipeline.surgery.optimize.places import POINTWISE
from trt_pipeline.surgery.optimize.region import grow_region
from trt_pipeline.surgery.optimize.rule import Rule, Survey

_PASSED = POINTWISE | {"BatchNormalization", "Conv", "Reshape"}


def rewrite(survey: Survey, node: gs.Node) -> str | None:
    if not (own := cuts_of(survey, node)):
        return None
    region = grow_region(survey, own, lambda each, place: each.op in _PASSED)
    convolutions = [member.node for member in region.find("Conv")]
    if len(convolutions) != 1 or region.computed_operands():
        return None
    [convolution], cuts = convolutions, all_cuts(survey, node)
    filters, inputs, *kernel = (size for size in survey.shape(convolution.inputs[1]) if isinstance(size, int))
    length = survey.shape(node.inputs[0])[cuts[0].axis]
    assert isinstance(length, int)
    if sum(len(cut.rows) for cut in cuts) > length and math.prod(kernel) * inputs > 1:
        raise Declined("its parts overlap, so some filters would run twice")
    read_again = (len(cuts) - 1) * inputs * math.prod(convolution.attrs.get("strides", ()))
    if read_again >= _copied(survey, cuts, filters, filters // length):
        raise Declined("reading the convolution's input once for each part would move more than the copies do")
    region.replace([(cut, region.compute(cut.rows)) for cut in cuts])
    return f'"{convolution.name}" became a convolution for each of {len(cuts)} parts'


def _copied(survey: Survey, cuts: list[Cut], filters: int, filters_per_row: int) -> int:
    """The channels that the builder's copies read and write, as its kernel list counts them."""
    total, joins = 0, {}
    for cut in cuts:
        width, readers = len(cut.rows) * filters_per_row, survey.readers(cut.result)
        joins.update((id(reader), reader.outputs[0]) for reader in readers or () if reader.op == "Concat")
        fused = readers is not None and all(reader.op in POINTWISE or reader.op == "Concat" for reader in readers)
        total += width if fused else filters + width
    widths = (size for joined in joins.values() for size in survey.shape(joined)[1:2])
    return total + 2 * sum(width for width in widths if isinstance(width, int))


RULE = Rule(first_cuts, rewrite)
