"""Queries and keys that are narrower than the values are padded with zeros, which add nothing to a score.

TensorRT-RTX fuses an attention only if all three have one head size. In YOLO's, the keys have half that of the values.
"""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.surgery.optimize.rule import Rule, Survey

#: The largest head size that is worth padding to, and the step between those that need no further copy.
_LARGEST, _STEP = 128, 8


def rewrite(survey: Survey, softmax: gs.Node) -> str | None:
    block = survey.attentions[softmax.name]
    product, views = block.nodes[0], (block.query, block.key, block.value)
    sizes = [survey.shape(view.tensor)[axis] for view in views if (axis := view.axes[-1]) is not None]
    match sizes:
        case [int(query), int(key), int(value)] if query == key < value <= min(2 * key, _LARGEST) and not value % _STEP:
            pass
        case _:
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


RULE = Rule(Survey.softmaxes, rewrite)
