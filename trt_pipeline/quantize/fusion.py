"""Which quantised layers write 8 bits by NVIDIA's rules for classic TensorRT, and what stops the others."""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.walk import reachable, skip_back
from trt_pipeline.quantize.epilogue import COMMUTING_OPS, Epilogues, data_inputs, readers
from trt_pipeline.quantize.layers import WEIGHTED_OPS
from trt_pipeline.records.precision import QuantizedLayer


def quantised_layers(model: Model) -> list[QuantizedLayer]:
    """Those of any Q/DQ graph, whoever made it."""
    epilogues = Epilogues(model)
    return [
        QuantizedLayer(node=node.name, op=node.op, writes_floats=_obstacle(node, epilogues))
        for node in model.graph.nodes
        if node.op in WEIGHTED_OPS and all(map(_is_dequantised, node.inputs[:2]))
    ]


def _obstacle(layer: gs.Node, epilogues: Epilogues) -> str | None:
    epilogue = epilogues.of(layer)
    if epilogue.residual and not _is_dequantised(epilogue.residual.shortcut):
        return f"the other operand of {_named(epilogue.residual.add)} is not quantised"

    def moved_through(tensor: gs.Tensor) -> list[gs.Tensor]:
        return [result for node in readers(tensor) if node.op in COMMUTING_OPS for result in node.outputs]

    scales = set()
    for tensor in reachable([epilogue.result], moved_through):
        if epilogues.is_output(tensor):
            return f'"{tensor.name}" is an output of the model'
        for node in readers(tensor):
            if node.op == "QuantizeLinear":
                scale = constant_value(node.inputs[1])
                scales.add(node.name if scale is None else scale.tobytes())
            elif node.op not in COMMUTING_OPS:
                return f"{_named(node)} reads its result in floating point"
    return "its result is quantised with several scales" if len(scales) > 1 else None


def _is_dequantised(tensor: gs.Tensor) -> bool:
    node = producer(skip_back(tensor, COMMUTING_OPS - {"Concat"}))
    if node is not None and node.op == "Concat":
        return all(map(_is_dequantised, data_inputs(node)))
    return node is not None and node.op == "DequantizeLinear"


def _named(node: gs.Node) -> str:
    return f'{node.op} "{node.name}"'
