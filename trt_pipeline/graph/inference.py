"""Type and shape inference that never copies the weights."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.model import Model, all_graphs, all_nodes
from trt_pipeline.graph.proto import apply_type, inline_weight, to_proto
from trt_pipeline.graph.weights import external_reference, is_large
from trt_pipeline.shapes import Array


def skeleton(model: Model) -> onnx.ModelProto:
    """The model as a protobuf whose large weights have a type and a shape, but no data."""

    def describe(name: str, values: Array) -> onnx.TensorProto:
        return external_reference(name, values, "weights") if is_large(values) else inline_weight(name, values)

    return to_proto(model, describe)


def infer_shapes(model: Model) -> None:
    """Fill in the types and shapes that can be derived. A size is an int, a name, or `None`."""
    try:
        inferred = onnx.shape_inference.infer_shapes(skeleton(model), data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        raise InputError(f"the graph is not valid ONNX: {' '.join(str(error).split())}. Export it again.") from error
    variables = {tensor.name: tensor for node in all_nodes(model.graph) for tensor in node.outputs}
    for subgraph in list(all_graphs(model.graph))[1:]:
        variables.update((tensor.name, tensor) for tensor in subgraph.inputs)
    for info in _described(inferred.graph):
        if info.name in variables:
            apply_type(variables[info.name], info.type)
    if untyped := [tensor for tensor in variables.values() if tensor.name and tensor.dtype is None]:
        facts = Facts(model)
        for tensor in untyped:
            tensor.dtype = facts[tensor].dtype


def forget_shapes(model: Model) -> None:
    """Drop the recorded shapes of computed tensors, which go stale when an input's shape changes."""
    for node in all_nodes(model.graph):
        for tensor in node.outputs:
            if isinstance(tensor, gs.Variable):
                tensor.shape = None


def _described(graph: onnx.GraphProto) -> Iterator[onnx.ValueInfoProto]:
    yield from (*graph.input, *graph.value_info, *graph.output)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _described(attribute.g)
