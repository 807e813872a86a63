"""One product for Q, K and V together becomes three, once it has no bias.

The builder copies each of them out of a packed product. Three products of one input it joins into a single kernel,
from which a fused attention reads in place. This was seen to help TensorRT-RTX.
"""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.graph.small_values import RESHAPES
from trt_pipeline.surgery.optimize.cuts import all_cuts, cuts_of
from trt_pipeline.surgery.optimize.projections import projections
from trt_pipeline.surgery.optimize.region import grow_region
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey

_MOVES = (*RESHAPES, "Transpose")


def rewrite(survey: Survey, softmax: gs.Node) -> str | None:
    layers = projections(survey, survey.attentions[softmax.name]) or []
    if len(layers) != 1 or layers[0].bias is not None:
        return None
    readers = survey.readers(layers[0].result)
    while readers and len(readers) == 1 and readers[0].op in _MOVES:
        readers = survey.readers(readers[0].outputs[0])
    if not readers or not cuts_of(survey, readers[0]):
        return None
    cuts = all_cuts(survey, readers[0])
    region = grow_region(survey, cuts, lambda node: node.op in _MOVES or node is layers[0].layer)
    if not region.members or region.computed_operands():
        return None
    region.replace([(cut, region.compute(cut.rows)) for cut in cuts])
    return f'"{layers[0].layer.name}" became a product each for Q, K and V'


RULE = OptimizeRule(Survey.softmaxes, rewrite, suits_quantised=False)
