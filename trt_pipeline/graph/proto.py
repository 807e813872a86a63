"""Between `onnx.ModelProto` and `Model`.

Graphsurgeon's own converters drop metadata and overloads, load external weights, and raise on empty lists
and 4-bit weights, so only its graph classes are used.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto, helper, numpy_helper

from trt_pipeline.errors import InputError
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.shapes import Array

ReadWeight = Callable[[onnx.TensorProto], Array]
WriteWeight = Callable[[str, Array], onnx.TensorProto]

#: The newest IR version that every supported runtime reads. Later ones only add data types.
_PORTABLE_IR_VERSION = 10
_CONSTANT_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
_TYPED_VERBATIM = (AttributeProto.SPARSE_TENSOR, AttributeProto.TYPE_PROTO, AttributeProto.TENSORS)


def from_proto(proto: onnx.ModelProto, read: ReadWeight = numpy_helper.to_array) -> Model:
    header = onnx.ModelProto()
    _copy_fields(proto, header, leaving={"graph"})
    contents = {"node", "initializer", "sparse_initializer", "input", "output", "value_info"}
    _copy_fields(proto.graph, header.graph, leaving=contents)
    for entry in header.opset_import:
        entry.domain = "" if entry.domain == "ai.onnx" else entry.domain
    importer = _Importer(read)
    model = Model(importer.graph(proto.graph, ChainMap()), header, importer.node_headers)
    model.tidy()
    return model


def inline_weight(name: str, values: Array) -> onnx.TensorProto:
    return numpy_helper.from_array(values, name)


def to_proto(model: Model, write: WriteWeight = inline_weight) -> onnx.ModelProto:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.header)
    proto.ir_version = min(max(proto.ir_version, 7), _PORTABLE_IR_VERSION)
    _export_graph(model.graph, proto.graph, model)
    # Subgraphs may capture the main graph's initialisers, so every constant is stored there, once.
    for constant in constants(model):
        proto.graph.initializer.add().CopyFrom(write(constant.name, constant.values))
    declared = {entry.domain for entry in proto.opset_import}
    for domain in sorted({node.domain for node in all_nodes(model.graph) if node.domain} - declared):
        proto.opset_import.add(domain=domain, version=1)
    return proto


def constants(model: Model) -> list[gs.Constant]:
    used = (tensor for node in all_nodes(model.graph) for tensor in node.inputs)
    return list({tensor.name: tensor for tensor in used if isinstance(tensor, gs.Constant)}.values())


def apply_type(tensor: gs.Variable, declared: onnx.TypeProto) -> None:
    """Copy a declared type and shape onto `tensor`. Unknown sizes become `None`, named ones strings."""
    if not declared.HasField("tensor_type"):
        if declared.ByteSize():  # a sequence, a map or an optional: kept as it is
            tensor.type = declared.SerializeToString()
        return
    if declared.tensor_type.elem_type:
        tensor.dtype = helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
    if declared.tensor_type.HasField("shape"):
        tensor.shape = [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _size_name(dim.dim_param)
            for dim in declared.tensor_type.shape.dim
        ]


def _size_name(name: str) -> str | None:
    """TensorRT takes axes of one name to be equal, which a placeholder such as "-1" does not mean."""
    return None if name in ("", "-1", "?", "None") else name


def _copy_fields(source: Any, target: Any, leaving: set[str]) -> None:
    kept = {field.name: value for field, value in source.ListFields() if field.name not in leaving}
    target.MergeFrom(type(source)(**kept))


class _Importer:
    def __init__(self, read: ReadWeight) -> None:
        self._read = read
        self._tensor_names: set[str] = set()
        self._node_names: set[str] = set()
        self.node_headers: dict[str, onnx.NodeProto] = {}

    def graph(self, proto: onnx.GraphProto, outer: ChainMap[str, gs.Tensor]) -> gs.Graph:
        scope = outer.new_child()
        local = scope.maps[0]

        def define(name: str, values: Array | None = None) -> None:
            if name in local:
                raise InputError(f'the graph defines tensor "{name}" twice. Export the model again.')
            unique = _unique(name, self._tensor_names)
            local[name] = gs.Variable(unique) if values is None else gs.Constant(unique, values)

        for tensor in proto.initializer:
            define(tensor.name, self._read(tensor))
        for sparse in proto.sparse_initializer:
            define(sparse.values.name, self._densify(sparse))
        inputs = [info for info in proto.input if info.name not in local]
        for info in inputs:
            define(info.name)
        operations = []
        for node in proto.node:
            if node.op_type == "Constant" and node.domain in ("", "ai.onnx"):
                define(node.output[0], self._constant(node.attribute[0]))
            else:
                operations.append(node)
                for name in filter(None, node.output):
                    define(name)
        for info in (*proto.value_info, *proto.output, *inputs):
            if isinstance(local.get(info.name), gs.Variable):
                apply_type(local[info.name], info.type)

        nodes = [self._node(node, scope) for node in operations]
        outputs = [self._output(info.name, scope, nodes) for info in proto.output]
        return gs.Graph(nodes, [local[info.name] for info in inputs], outputs, name=proto.name or "graph")

    def _output(self, name: str, scope: ChainMap[str, gs.Tensor], nodes: list[gs.Node]) -> gs.Tensor:
        source = _lookup(name, scope, "a graph output")
        if name in scope.maps[0] and not isinstance(source, gs.Constant):
            return source
        # A constant or a captured tensor: give the output a node of its own, and the name.
        result = gs.Variable(_unique(name, self._tensor_names), source.dtype, source.shape)
        if name in scope.maps[0]:
            result.name, source.name = source.name, result.name
        nodes.append(gs.Node("Identity", _unique("Identity", self._node_names), {}, [source], [result]))
        return result

    def _node(self, proto: onnx.NodeProto, scope: ChainMap[str, gs.Tensor]) -> gs.Node:
        name = _unique(proto.name or f"{proto.op_type}_{len(self._node_names)}", self._node_names)
        if proto.doc_string or proto.overload or proto.metadata_props:
            self.node_headers[name] = onnx.NodeProto()
            leaving = {"name", "op_type", "domain", "input", "output", "attribute"}
            _copy_fields(proto, self.node_headers[name], leaving)
        return gs.Node(
            proto.op_type,
            name,
            {attribute.name: self._attribute(attribute, scope) for attribute in proto.attribute},
            [_lookup(tensor, scope, f'node "{name}"') for tensor in proto.input],
            [_lookup(tensor, scope, f'node "{name}"') for tensor in proto.output],
            None if proto.domain in ("", "ai.onnx") else proto.domain,
        )

    def _attribute(self, proto: AttributeProto, scope: ChainMap[str, gs.Tensor]) -> Any:
        if proto.type == AttributeProto.GRAPH:
            return self.graph(proto.g, scope)
        if proto.type == AttributeProto.TENSOR:
            return gs.Constant(proto.t.name, self._read(proto.t))
        if (value := helper.get_attribute_value(proto)) is None:
            raise InputError(f'attribute "{proto.name}" has no type. Export the model again.')
        if proto.type in _TYPED_VERBATIM or (value == [] and proto.type != AttributeProto.INTS):
            return AttributeProto.FromString(proto.SerializeToString())
        if proto.type == AttributeProto.STRINGS:
            return [_text(item) for item in value]
        return _text(value) if isinstance(value, bytes) else value

    def _constant(self, proto: AttributeProto) -> Array:
        if proto.name == "value":
            return self._read(proto.t)
        if proto.name == "sparse_value":
            return self._densify(proto.sparse_tensor)
        return np.array(helper.get_attribute_value(proto), _CONSTANT_TYPES[proto.name.removesuffix("s")])

    def _densify(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices = self._read(sparse.values), self._read(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, dense.shape)] = values
        return dense


def _text(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


def _unique(wanted: str, taken: set[str]) -> str:
    name, suffix = wanted, len(taken)
    while name in taken:
        name, suffix = f"{wanted}_{suffix}", suffix + 1
    taken.add(name)
    return name


def _lookup(name: str, scope: ChainMap[str, gs.Tensor], user: str) -> gs.Tensor:
    if not name:
        return gs.Variable.empty()
    if name not in scope:
        raise InputError(f'{user} needs tensor "{name}", which nothing produces. Export the model again.')
    return scope[name]


def _export_graph(graph: gs.Graph, proto: onnx.GraphProto, model: Model) -> None:
    proto.name = graph.name
    proto.input.extend(map(_value_info, graph.inputs))
    proto.output.extend(map(_value_info, graph.outputs))
    outputs = {tensor.name for tensor in graph.outputs}
    for node in graph.nodes:
        exported = proto.node.add(
            op_type=node.op,
            name=node.name,
            domain=node.domain,
            input=[tensor.name for tensor in node.inputs],
            output=[tensor.name for tensor in node.outputs],
        )
        if node.name in model.node_headers:
            exported.MergeFrom(model.node_headers[node.name])
        exported.attribute.extend(_export_attribute(key, value, model) for key, value in node.attrs.items())
        described = (tensor for tensor in node.outputs if tensor.name and tensor.dtype is not None)
        proto.value_info.extend(_value_info(tensor) for tensor in described if tensor.name not in outputs)


def _export_attribute(key: str, value: Any, model: Model) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, gs.Graph):
        attribute = AttributeProto(name=key, type=AttributeProto.GRAPH)
        _export_graph(value, attribute.g, model)
        return attribute
    if isinstance(value, gs.Constant):
        return helper.make_attribute(key, inline_weight(value.name, value.values))
    if isinstance(value, list | tuple) and not value:
        return AttributeProto(name=key, type=AttributeProto.INTS)
    return helper.make_attribute(key, value)


def _value_info(tensor: gs.Variable) -> onnx.ValueInfoProto:
    if isinstance(tensor.type, bytes):
        return onnx.ValueInfoProto(name=tensor.name, type=onnx.TypeProto.FromString(tensor.type))
    if tensor.dtype is None:
        return onnx.ValueInfoProto(name=tensor.name)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_value_info(tensor.name, element, tensor.shape)
