"""`infer_shapes`: record the type and shape of every tensor, in the place of any stale ones."""

from __future__ import annotations

from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.surgery.contract import Context, Pass, PassOptions
from trt_pipeline.surgery.editing import derive_shapes, recorded_shapes, restore_shapes


class InferShapesOptions(PassOptions):
    pass


def apply(model: Model, options: InferShapesOptions, context: Context) -> Outcome:
    recorded = recorded_shapes(model)
    derive_shapes(model)
    restore_shapes(model, recorded)
    computed = [(node, tensor) for node in all_nodes(model.graph) for tensor in node.outputs if tensor.name]
    unknown = [node for node, tensor in computed if tensor.shape is None]
    description = f"{len(computed) - len(unknown)} of {len(computed)} tensors have a shape"
    return Outcome(
        rewrote=[Rewrite(node=model.graph.name, description=description)],
        notes=[f'inference stops at node "{node.name}" ({node.op})' for node in unknown[:1]],
    )


PASS = Pass(InferShapesOptions, apply, looks_for="tensors")
