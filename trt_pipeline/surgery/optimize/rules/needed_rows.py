"""`f(x)[:, 0]` becomes `f(x[:, 0])` wherever `f` works row by row.

A classifier reads one token of its last block. The keys and values need all tokens, but the query, the output
projection and the MLP then handle only that one.
"""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.surgery.optimize.cuts import all_cuts, cuts_of, first_cuts
from trt_pipeline.surgery.optimize.places import RowPlace
from trt_pipeline.surgery.optimize.region import grow_region, take
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey
from trt_pipeline.text import counted

#: Cutting a region's inputs costs copies, which dropping only a few rows would not pay for.
_MOST_KEPT = 0.5
_LAYERS = ("Attention", "FusedAttention", "Gemm", "MatMul")


def rewrite(survey: Survey, node: gs.Node) -> str | None:
    own = [cut for reader in node.inputs[0].outputs for cut in cuts_of(survey, reader)]
    if not cuts_of(survey, node) or len({cut.axis for cut in own}) > 1:
        return None
    own = [cut for cut in own if survey.matcher.is_needed(cut.result)]
    rows, length = sorted({row for cut in own for row in cut.rows}), survey.shape(node.inputs[0])[own[0].axis]
    if isinstance(length, int) and len(rows) > _MOST_KEPT * length:
        return None
    region = grow_region(survey, own, lambda each: each.op != "Conv")
    if not (layers := region.find(*_LAYERS)):
        return None
    cuts, kept = all_cuts(survey, node), region.compute(rows)
    layout, place = survey.layout(node), RowPlace(cuts[0].axis, len(rows))
    parts = [[rows.index(row) for row in cut.rows] for cut in cuts]
    values = [kept if part == [*range(len(rows))] else take(survey, layout, kept, place, part) for part in parts]
    region.replace(list(zip(cuts, values, strict=True)))
    return f"{counted(len(layers), 'layer')} before it now compute only the {counted(len(rows), 'row')} that it reads"


RULE = OptimizeRule(first_cuts, rewrite)
