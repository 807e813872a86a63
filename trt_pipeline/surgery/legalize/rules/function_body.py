"""An operator that ONNX defines through simpler ones becomes that definition."""

from __future__ import annotations

import onnx
import onnx.inliner
import onnx_graphsurgeon as gs

from trt_pipeline.graph.functions import transform_proto
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.surgery.editing import Declined, rewire
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.splice import splice
from trt_pipeline.surgery.simplification import simplify

_OPS = """Attention BlackmanWindow CausalConvWithState Celu CenterCropPad GeGLU
    GroupNormalization GroupedMatMul HammingWindow HannWindow LayerNormalization LinearAttention LogCumSumExp
    NegativeLogLikelihoodLoss RMSNormalization RotaryEmbedding SoftmaxCrossEntropyLoss SpaceToDepth SwiGLU Swish"""


def rewrite(site: Site) -> None:
    node = site.node
    alone = _on_its_own(site)
    try:
        transform_proto(
            alone, lambda proto: onnx.inliner.inline_selected_functions(proto, [("", node.op)], False, True)
        )
    except (RuntimeError, ValueError) as error:
        raise Declined(f"ONNX cannot expand this use of {node.op}") from error
    if any(inner.op == node.op for inner in all_nodes(alone.graph)):
        raise Declined(f"ONNX has no definition of this use of {node.op}")
    for tensor in alone.graph.inputs:
        if (value := site.facts.constant(node.inputs[int(tensor.name)])) is not None:
            rewire(tensor, gs.Constant(f"constant{tensor.name}", value))
    # A definition covers every rank and type, with branches and shape arithmetic that are constant here.
    simplify(alone)
    arguments = [site.input(int(tensor.name)) for tensor in alone.graph.inputs]
    results = iter(splice(site.g, alone.graph, arguments, own_constants=True))
    site.replace(*(next(results) if tensor.name else None for tensor in node.outputs))


def _on_its_own(site: Site) -> Model:
    """A model of just this node, whose inputs are named after their positions."""

    def stand_in(position: int) -> gs.Tensor:
        if (x := site.optional(position)) is None:
            return gs.Variable.empty()
        shape = [size if isinstance(size, int) else None for size in site.shape(x)]
        return gs.Variable(str(position), site.input(position).dtype, shape)

    node = site.node
    inputs = [stand_in(position) for position in range(len(node.inputs))]
    outputs = [gs.Variable(tensor.name and f"result{i}", tensor.dtype) for i, tensor in enumerate(node.outputs)]
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("TRT_")}
    graph = gs.Graph(
        [gs.Node(node.op, node.op, attrs, inputs, outputs)],
        [tensor for tensor in inputs if tensor.name],
        [tensor for tensor in outputs if tensor.name],
        name=node.op,
    )
    return Model(graph, onnx.helper.make_model(onnx.GraphProto(), opset_imports=site.g.model.header.opset_import))


RULE = Rule(
    tuple(_OPS.split()),
    rewrite,
    "became its definition in simpler operators",
    "an operator that is written out may not get a fused kernel",
)
