"""Finding the node on which the builder fails or crashes, by building ever shorter beginnings of the graph."""

from __future__ import annotations

import bisect
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx_graphsurgeon as gs

from trt_pipeline import progress
from trt_pipeline.errors import InputError
from trt_pipeline.graph.extract import extract
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.lookups import specs, type_name
from trt_pipeline.graph.model import Model, dependencies
from trt_pipeline.records.engine import MAX_TOP_K

#: Builds a graph into a folder, or raises `InputError`.
Build = Callable[[Path, Path], object]

_OUTPUT_TYPES = ("bool", "bfloat16", "float16", "float32", "int32", "int64")
_CURES = {
    "If": "Export the model with only the branch that you need, or fix its condition with constant_inputs.",
    "Loop": "Export the model with the loop unrolled, or with a state that keeps its shape.",
    "Scan": "Export the model with the loop unrolled.",
    "TopK": f"TensorRT takes a K of at most {MAX_TOP_K}. Lower it, or the profile's largest shape.",
}


def with_culprit(error: InputError, graph: Path, build: Build) -> InputError:
    """`error`, after a sentence on the first node with which the build fails in the same way."""
    model = load_model(graph)
    infer_shapes(model)
    nodes = model.graph.nodes

    def fails(last: int) -> bool:
        progress.report("finding the node that TensorRT cannot build")
        if not (outputs := _frontier(model, last)):
            return False
        with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as name:
            save_model(extract(model, outputs=outputs), part := Path(name) / "part.onnx")
            try:
                build(part, Path(name) / "built")
            except InputError as other:
                return _gist(other) == _gist(error)
        return False

    if parsed := [node for node in nodes if f'node "{node.name}" (' in str(error).splitlines()[0]]:
        return InputError(f"{error}\n{_cure(parsed[0])}")
    first = bisect.bisect_left(range(len(nodes) - 1), True, key=fails)
    if first == len(nodes) - 1 and len(nodes) > 1 and not fails(first):
        return error
    return InputError(f"{_blame(nodes[first])}\n{error}")


def _frontier(model: Model, last: int) -> list[str]:
    """What the nodes up to `last` give to those after them, as far as an engine can give it."""
    done, rest = model.graph.nodes[: last + 1], model.graph.nodes[last + 1 :]
    read = {tensor.name for tensor in (*model.graph.outputs, *(one for node in rest for one in dependencies(node)))}
    given = (tensor for node in done for tensor in node.outputs)
    return [tensor.name for tensor in given if tensor.name in read and type_name(tensor) in _OUTPUT_TYPES]


def _gist(error: InputError) -> str:
    """Without the numbers, which differ between a graph and its parts."""
    return re.sub(r"\d+", "", str(error).splitlines()[0])[:160]


def _blame(node: gs.Node) -> str:
    operands = ", ".join(map(str, specs([one for one in node.inputs if one.name and isinstance(one, gs.Variable)])))
    return (
        f'TensorRT builds the graph up to node "{node.name}" ({node.op}), and fails with it. '
        f"It reads {operands or 'only constants'}. {_cure(node)}"
    )


def _cure(node: gs.Node) -> str:
    usual = "Write it with other operators, or cut it off with prune. Another precision, or fixed shapes, may build."
    return _CURES.get(node.op, usual)
