"""The freedom that an engine has in rounding to the grid.

TensorRT multiplies by the reciprocal of a scale, and rounds less inside a fused kernel, so a value near the middle of
a step may go either way. That changes it by a whole step, and later layers spread the change.
"""

from __future__ import annotations

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.graph.model import Model

#: One unit in the last place of FP16.
NEAR_TIE = 2.0**-10


def with_ties_moved(model: Model, nudge: float = NEAR_TIE) -> Model:
    """A copy in which activations that are within `nudge` times their size of a tie are rounded the other way."""
    moved = model.copy()
    flow = Flow(moved)
    varying = flow.downstream(moved.graph.inputs)
    for node in flow.find("QuantizeLinear"):
        if node.inputs[0].name in varying and (scale := constant_value(node.inputs[1])) is not None:
            values = np.asarray(scale.astype(np.float64) * (1 + nudge)).astype(scale.dtype)
            node.inputs[1] = gs.Constant(moved.fresh_name(f"{node.name}/nudged"), values)
    return moved
