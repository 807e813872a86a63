"""Running a graph in ONNX Runtime, on the CPU."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_state

from trt_pipeline.errors import HostError, InputError
from trt_pipeline.graph.extract import extract
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.proto import inline_weight, to_proto
from trt_pipeline.graph.weights import external_reference, is_large
from trt_pipeline.ops import expand_plugins, needs_plugin_library
from trt_pipeline.oracle.rounding import (
    NARROW_TYPES,
    QUANTISING_OPS,
    apply_rounding,
    cast_node,
    is_narrow,
    narrow_type,
    twin,
    type_code,
)
from trt_pipeline.shapes import Array, Shape, Tensors

if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":  # older releases know only this call
    ort.disable_telemetry_events()

_ORT_ERRORS = (
    ort_state.Fail,
    ort_state.InvalidArgument,
    ort_state.InvalidGraph,
    ort_state.InvalidProtobuf,
    ort_state.NotImplemented,
    ort_state.RuntimeException,
    RuntimeError,
)
#: In ONNX Runtime 1.23 these lose the epsilon of a norm whose operands are swapped.
_UNTRUSTED_FUSIONS = ["LayerNormFusion", "LayerNormFusionL1", "LayerNormFusionL2", "SimplifiedLayerNormFusion"]
_FUSED_ACROSS_CASTS = ("Erf", "LayerNormalization", "Pow", "ReduceMean", "Softmax", "Sqrt", "Tanh")
_QUICK_SECONDS = 0.05


class OracleError(InputError):
    """ONNX Runtime cannot load the graph, or cannot run it on these inputs."""


class CannotRun(OracleError):
    """The graph loads, and fails on these inputs."""


class Session:
    """Computes any of a model's tensors, in their declared types and with true FP16 and BF16 rounding.

    Plugin nodes run as their expansions, and the model is left alone. `inputs` may name inner tensors, which
    are then fed rather than computed. `literal` runs the nodes as written and in order, with no fusion and no
    copy of the weights, which is quicker to start and slower to run. It is used wherever fusions would
    change what a narrow or quantised graph computes.
    """

    def __init__(
        self,
        model: Model,
        outputs: Sequence[str] = (),
        *,
        inputs: Sequence[str] = (),
        threads: int | None = None,
        literal: bool = False,
    ) -> None:
        part = extract(model, inputs, outputs)
        self.inputs = [tensor.name for tensor in part.graph.inputs]
        self.outputs = [tensor.name for tensor in part.graph.outputs]
        literal = literal or _needs_literal_run(part)
        self._types = make_runnable(part)
        self._names = [tensor.name for tensor in part.graph.outputs]

        self._quick: set[tuple[Shape, ...]] = set()
        self._weights: dict[str, Any] = {}  # ONNX Runtime reads these in place, so they must outlive it
        serialised = to_proto(part, self._lend_weight).SerializeToString()
        options = _options(threads or default_threads(), literal)
        if self._weights:
            options.add_external_initializers(list(self._weights), list(self._weights.values()))
        try:
            self._session = ort.InferenceSession(
                serialised, options, providers=["CPUExecutionProvider"], disabled_optimizers=_UNTRUSTED_FUSIONS
            )
        except _ORT_ERRORS as error:
            _blame_memory(error)
            raise OracleError(f"ONNX Runtime cannot load the graph: {_reason(error)}") from error

    def run(self, feeds: Tensors) -> dict[str, Array]:
        """Feeds that the outputs do not depend on are ignored. FP32 feeds are rounded for narrow inputs."""
        if missing := [name for name in self.inputs if name not in feeds]:
            raise OracleError(f'no value was given for input "{missing[0]}".')
        given = {name: self._convert_feed(name, np.asarray(feeds[name])) for name in self.inputs}
        options, shapes, started = ort.RunOptions(), tuple(map(np.shape, given.values())), time.perf_counter()
        options.log_severity_level = 4
        # Several sessions are alive at once, so each gives its memory back after a run. A quick run has used little,
        # and giving that back every time only fragments the heap.
        if shapes not in self._quick:
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        try:
            results = self._session.run(self._names, given, options)
        except _ORT_ERRORS as error:
            _blame_memory(error)
            raise CannotRun(f"ONNX Runtime cannot run the graph: {_reason(error)}") from error
        if time.perf_counter() - started < _QUICK_SECONDS:
            self._quick.add(shapes)
        return {
            name: values.astype(self._types[name], copy=False) if name in self._types else values
            for name, values in zip(self.outputs, results, strict=True)
        }

    def _convert_feed(self, name: str, values: Array) -> Array:
        if name not in self._types:
            return values
        values = values.astype(self._types[name]) if values.dtype == np.float32 else values
        return values.astype(np.float32) if _is_foreign(self._types[name]) else values

    def _lend_weight(self, name: str, values: Array) -> onnx.TensorProto:
        if not is_large(values) or (_is_foreign(values.dtype) and values.dtype != NARROW_TYPES["bf16"]):
            return inline_weight(name, values)
        dense = np.ascontiguousarray(values)
        self._weights[name] = (
            ort.OrtValue.ortvalue_from_numpy_with_onnx_type(dense.view(np.uint16), type_code(dense.dtype))
            if _is_foreign(dense.dtype)
            else ort.OrtValue.ortvalue_from_numpy(dense)
        )
        return external_reference(name, values, "weights")


def _needs_literal_run(model: Model) -> bool:
    """Around Q/DQ nodes, fusions pick integer kernels that saturate on some CPUs, and drop a Relu before an FP8 node.

    Those of norms, GELU and attention reach across Casts and skip their rounding. A convolutional network that
    has none of these keeps every Cast, and is worth optimising for its blocked convolutions.
    """
    ops = {node.op for node in all_nodes(model.graph)}
    plainly_convolutional = "Conv" in ops and ops.isdisjoint(_FUSED_ACROSS_CASTS) and not needs_plugin_library(model)
    return not ops.isdisjoint(QUANTISING_OPS) or bool(narrow_type(model) and not plainly_convolutional)


def make_runnable(model: Model) -> dict[str, Any]:
    """Rewrite `model` in place, so that a plain ONNX Runtime computes what its types say.

    Returns the types of its narrow inputs and outputs, by name. Those that numpy lacks now travel as FP32.
    """
    expand_plugins(model)
    if narrow_type(model):
        inline_functions(model)
        infer_shapes(model)
        apply_rounding(model)
    ends = (*model.graph.inputs, *model.graph.outputs)
    types = {tensor.name: tensor.dtype for tensor in ends if is_narrow(tensor) or _is_foreign(tensor.dtype)}
    _carry_as_float32(model)
    return types


def _options(threads: int, literal: bool) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.use_deterministic_compute = True
    options.enable_mem_pattern = False  # it would hold on to the largest batch
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if literal:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def _is_foreign(dtype: Any) -> bool:
    """Whether this is one of ml_dtypes' types, which ONNX Runtime does not exchange with numpy."""
    return dtype is not None and np.dtype(dtype).type.__module__ == "ml_dtypes"


def _carry_as_float32(model: Model) -> None:
    graph = model.graph
    for index, tensor in enumerate(graph.outputs):
        if _is_foreign(tensor.dtype):
            graph.outputs[index] = twin(model, tensor, np.float32)
            graph.nodes.append(cast_node(model, tensor, graph.outputs[index]))
    for index, tensor in enumerate(graph.inputs):
        if _is_foreign(tensor.dtype):
            graph.inputs[index] = fed = twin(model, tensor, np.float32)
            fed.name, tensor.name = tensor.name, fed.name
            graph.nodes.insert(0, cast_node(model, fed, tensor))


def default_threads() -> int:
    """The cores that this process may use. Left to itself, ONNX Runtime ignores a container's limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 16)


def _blame_memory(error: Exception) -> None:
    if re.search("Failed to allocate memory|bad_alloc", str(error)):
        raise HostError(
            "ONNX Runtime ran out of memory. Lower the largest shape, or use a host with more memory."
        ) from error


def _reason(error: Exception) -> str:
    """ONNX Runtime's message without its status code and C++ source locations."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(r"\S*/\w+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return " ".join(text.split())
