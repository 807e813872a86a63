"""Model-local functions, which hide their nodes from every pass until they are inlined."""

from __future__ import annotations

from collections.abc import Callable

import onnx
import onnx.inliner

from trt_pipeline.graph.inference import skeleton
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.proto import constants, from_proto
from trt_pipeline.shapes import Array


def inline_functions(model: Model) -> None:
    if model.header.functions:
        transform_proto(model, onnx.inliner.inline_local_functions)


def transform_proto(model: Model, transform: Callable[[onnx.ModelProto], onnx.ModelProto]) -> None:
    """Run a protobuf tool over `model`, in place. The tool sees large weights' names and shapes only."""
    weights = {constant.name: constant.values for constant in constants(model)}

    def read(tensor: onnx.TensorProto) -> Array:
        outside = tensor.data_location == onnx.TensorProto.EXTERNAL
        return weights[tensor.name] if outside else onnx.numpy_helper.to_array(tensor)

    result = from_proto(transform(skeleton(model)), read)
    model.graph, model.header, model.node_headers = result.graph, result.header, result.node_headers
    model.tidy()
