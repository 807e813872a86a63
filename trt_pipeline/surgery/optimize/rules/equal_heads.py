"""Queries and keys that are narrower than the values are padded with zeros, which add nothing to a score.

TensorRT-RTX fuses an attention only if all three have one head size. In YOLO's, the keys have half that of the values.
"""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.surgery.optimize.projections import HEAD_ALIGNMENT
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey, is_quantised

#: The largest head size that is worth padding to.
_LARGEST = 128


def rewrite(survey: Survey, softmax: gs.Node) -> str | None:
    block = survey.attentions[softmax.name]
    product, views = block.nodes[0], (block.query, block.key, block.value)
    shapes = [survey.shape(view.tensor)[axis] for view in views if (axis := view.axes[-1]) is not None]
    if len(sizes := [size for size in shapes if isinstance(size, int)]) < 3 or is_quantised(product):
        return None
    query, key, value = sizes
    if not query == key < value <= min(2 * key, _LARGEST) or value % HEAD_ALIGNMENT:
        return None
    layout, padded = survey.layout(product), {}
    for view in (block.query, block.key):
        rank = len(survey.shape(view.tensor))
        pads = [0] * rank + [value - key if axis == view.axes[-1] else 0 for axis in range(rank)]
        padded[view.tensor.name] = layout.g.op("Pad", layout.value(view.tensor), layout.g.ints(pads))
    if padded.keys() != {operand.name for operand in product.inputs}:
        return None
    scores = layout.g.op(product.op, *(padded[operand.name] for operand in product.inputs), **product.attrs)
    layout.g.replace(product.outputs[0], scores)
    return f"its queries and keys were padded from {key} to {value}, the size of its values"


RULE = OptimizeRule(Survey.softmaxes, rewrite)
