"""Running a graph in ONNX Runtime, on the CPU."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_state

from trt_pipeline.errors import InputError
from trt_pipeline.graph.extract import extract
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.proto import inline_weight, to_proto
from trt_pipeline.graph.weights import external_reference, is_large
from trt_pipeline.ops import expand_plugins
from trt_pipeline.shapes import Array, Tensors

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


class OracleError(InputError):
    """ONNX Runtime cannot load the graph, or cannot run it on these inputs."""


class Session:
    """Computes any of a model's tensors. Plugin nodes run as their expansions, and the model is left alone.

    `inputs` may name inner tensors, which are then fed rather than computed.
    """

    def __init__(
        self,
        model: Model,
        outputs: Sequence[str] = (),
        *,
        inputs: Sequence[str] = (),
        threads: int | None = None,
    ) -> None:
        part = extract(model, inputs, outputs)
        expand_plugins(part)
        self.inputs = [tensor.name for tensor in part.graph.inputs]
        self.outputs = [tensor.name for tensor in part.graph.outputs]
        self._weights: dict[str, Any] = {}  # ONNX Runtime reads these in place, so they must outlive it
        serialised = to_proto(part, self._lend_weight).SerializeToString()

        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = threads or default_threads()
        options.use_deterministic_compute = True
        # An arena and a memory pattern hold on to the largest batch, and several sessions are alive at once.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if self._weights:
            options.add_external_initializers(list(self._weights), list(self._weights.values()))
        try:
            self._session = ort.InferenceSession(serialised, options, providers=["CPUExecutionProvider"])
        except _ORT_ERRORS as error:
            raise OracleError(f"ONNX Runtime cannot load the graph: {_reason(error)}") from error

    def run(self, feeds: Tensors) -> dict[str, Array]:
        """Feeds that the outputs do not depend on are ignored."""
        if missing := [name for name in self.inputs if name not in feeds]:
            raise OracleError(f'no value was given for input "{missing[0]}".')
        try:
            results = self._session.run(self.outputs, {name: feeds[name] for name in self.inputs})
        except _ORT_ERRORS as error:
            raise OracleError(f"ONNX Runtime cannot run the graph: {_reason(error)}") from error
        return dict(zip(self.outputs, results, strict=True))

    def _lend_weight(self, name: str, values: Array) -> onnx.TensorProto:
        if not is_large(values) or values.dtype.kind not in "biuf":
            return inline_weight(name, values)
        self._weights[name] = ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(values))
        return external_reference(name, values, "weights")


def default_threads() -> int:
    """The cores that this process may use. Left to itself, ONNX Runtime ignores a container's limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 16)


def _reason(error: Exception) -> str:
    """ONNX Runtime's message without its status code and C++ source locations."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(r"\S*/\w+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return " ".join(text.split())
