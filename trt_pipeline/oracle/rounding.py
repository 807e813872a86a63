"""True FP16 and BF16 rounding, which ONNX Runtime on a CPU leaves out.

Left to itself it runs a chain of FP16 nodes in FP32 from end to end, so `x * x / x` at 300 gives 300 where a
GPU gives infinity. Here every such node computes in FP32 between explicit Casts, so each tensor is rounded to
its declared type. TensorRT's fusions and its order of accumulation are not modelled.
"""

from __future__ import annotations

from collections import ChainMap
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx_graphsurgeon as gs
from numpy.typing import DTypeLike

from trt_pipeline.graph.model import Model, all_nodes, subgraphs

NARROW_TYPES: dict[str, np.dtype[Any]] = {"fp16": np.dtype(np.float16), "bf16": np.dtype(ml_dtypes.bfloat16)}

#: Operators that give every element of their first input a new place, and nothing else.
REARRANGING_OPS = frozenset(
    {"DepthToSpace", "Expand", "Flatten", "Identity", "Reshape", "SpaceToDepth", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze"}
)
#: Operators that only copy values, so that their results need no rounding.
MOVING_OPS = REARRANGING_OPS | {
    *("Compress", "Concat", "Dropout", "Gather", "GatherElements", "GatherND", "Pad", "Slice", "Split"),
    *("Trilu", "Where"),
}
QUANTISING_OPS = frozenset({"DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"})
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def is_narrow(tensor: gs.Tensor) -> bool:
    return tensor.dtype is not None and np.dtype(tensor.dtype) in NARROW_TYPES.values()


def narrow_type(model: Model) -> str | None:
    """The coarsest narrow type in the graph, if any. Each starts at an input, a constant or an attribute."""
    dtypes: set[Any] = set()
    codes: set[int] = set()
    for node in all_nodes(model.graph):
        dtypes.update([tensor.dtype for tensor in (*node.inputs, *node.outputs)])
        for key, value in node.attrs.items():
            if isinstance(value, gs.Constant):
                dtypes.add(value.dtype)
            elif key in _TYPE_ATTRIBUTES and isinstance(value, int):
                codes.add(value)
    codes.update(type_code(dtype) for dtype in dtypes if dtype is not None)
    found = [name for name, dtype in NARROW_TYPES.items() if type_code(dtype) in codes]
    return found[-1] if found else None


def type_code(dtype: DTypeLike) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def cast_node(model: Model, source: gs.Tensor, result: gs.Variable) -> gs.Node:
    name = model.fresh_name(f"{result.name}/Cast")
    return gs.Node("Cast", name, {"to": type_code(result.dtype)}, [source], [result])


def twin(model: Model, tensor: gs.Tensor, dtype: DTypeLike) -> gs.Variable:
    """A new variable for `tensor`'s value in another type."""
    name = model.fresh_name(f"{tensor.name}/{np.dtype(dtype).name}")
    return gs.Variable(name, np.dtype(dtype), None if tensor.shape is None else list(tensor.shape))


def retype_attributes(node: gs.Node, old: DTypeLike, new: DTypeLike) -> None:
    """Update the attributes through which some operators choose their output's type."""
    for key in _TYPE_ATTRIBUTES:
        if node.attrs.get(key) == type_code(old):
            node.attrs[key] = type_code(new)
    if node.op == "ConstantOfShape":
        value = node.attrs.get("value", gs.Constant("value", np.zeros(1, np.float32)))
        node.attrs["value"] = gs.Constant(value.name, value.values.astype(new))


def apply_rounding(model: Model) -> None:
    """Rewrite `model`, whose types must be inferred, in place. Every tensor keeps its name and type."""
    _round_graph(model, model.graph, ChainMap())
    model.tidy()


def _round_graph(model: Model, graph: gs.Graph, widened: ChainMap[str, gs.Variable]) -> None:
    nodes = []
    for node in graph.nodes:
        for subgraph in subgraphs(node):
            _round_graph(model, subgraph, widened.new_child())
        if _runs_as_it_is(node):
            nodes.append(node)
            continue
        for index, tensor in enumerate(node.inputs):
            if is_narrow(tensor):
                if tensor.name not in widened:
                    widened[tensor.name] = twin(model, tensor, np.float32)
                    nodes.append(cast_node(model, tensor, widened[tensor.name]))
                node.inputs[index] = widened[tensor.name]
        nodes.append(node)
        for index, tensor in enumerate(node.outputs):
            if is_narrow(tensor):
                retype_attributes(node, tensor.dtype, np.float32)
                node.outputs[index] = exact = twin(model, tensor, np.float32)
                nodes.append(cast_node(model, exact, tensor))
                if node.op in MOVING_OPS:
                    widened[tensor.name] = exact
    graph.nodes = nodes


def _runs_as_it_is(node: gs.Node) -> bool:
    if node.op == "Gather" and isinstance(node.inputs[0], gs.Constant):
        return True  # widening a whole embedding table to read a few rows would double the memory
    return node.op == "Cast" or "Sequence" in node.op or "Optional" in node.op or bool(subgraphs(node))
