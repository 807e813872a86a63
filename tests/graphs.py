"""Tiny graphs for tests, written in ONNX's text syntax."""

import numpy as np
import onnx
import onnx.parser

from trt_pipeline.graph.proto import from_proto, to_proto
from trt_pipeline.oracle.session import Session


def parse_proto(text, opset=17, **weights):
    """`text` is a graph, then any functions; each of `weights` becomes an initialiser."""
    imports = f'["": {opset}, "local": 1]' if "local." in text else f'["": {opset}]'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {text}")
    for name, values in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return proto


def parse(text, opset=17, **weights):
    return from_proto(parse_proto(text, opset, **weights))


def write(path, text, opset=17, **weights):
    onnx.save(parse_proto(text, opset, **weights), path)
    return path


def run(model, **feeds):
    return Session(model, threads=1).run(feeds)


def ops(model):
    return [node.op for node in model.graph.nodes]


def assert_valid(model):
    onnx.checker.check_model(to_proto(model), full_check=True)
