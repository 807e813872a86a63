"""Finding where an engine goes wrong, in a separate build that gives out its inner tensors.

An output stops TensorRT from fusing across it, so the bundle's own plan is never built this way.
"""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from trt_pipeline import host
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.check.localise import Suspect, trace
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.errors import PipelineError
from trt_pipeline.gpu.engine import open_engine
from trt_pipeline.gpu.execution import Execution
from trt_pipeline.graph.extract import extract
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.model import Model
from trt_pipeline.records.check import GoldenCase
from trt_pipeline.records.comparison import Criteria
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.fault import Fault, TensorError
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.outputs import compare_outputs

_FLOATS = ("float32", "float16", "bfloat16")
_NOT_REPRODUCED = (
    "a debug build that gives out every inner tensor agrees with the oracle, so the fault probably lies in kernels "
    "that only the real engine fuses. Try another build.optimization_level or TensorRT version."
)

#: The fault, the error of each tensor, and a warning if there is no fault to name.
Findings = tuple[Fault | None, list[TensorError], list[str]]


def localise_engine(bundle: Bundle, case: GoldenCase, criteria: Criteria, evidence: Path) -> Findings:
    try:
        return _localise(bundle, case, criteria, evidence)
    except PipelineError as error:  # the verdict stands without it
        return None, [], [f"the fault could not be traced to a node: {error}"]


def _localise(bundle: Bundle, case: GoldenCase, criteria: Criteria, evidence: Path) -> Findings:
    feeds, expected = read_case(bundle, case)
    reference, built = (load_model(bundle.file(f"graphs/{stage}.onnx")) for stage in ("surgery", "precision"))
    infer_shapes(built)
    outputs = [tensor.name for tensor in built.graph.outputs]
    names = list(dict.fromkeys([*outputs, *_inner_floats(built)]))
    limit = criteria.fault_limit
    plugins = [library.path for library in bundle.engine.plugins]

    with _run_debug_engine(bundle, extract(built, outputs=names), case.profile, feeds) as execution:
        # Otherwise a harmless difference, such as the order of two close scores, could take the blame.
        if all(comparison.passed for comparison in compare_outputs(expected, execution.fetch(outputs), criteria)):
            return None, [], [_NOT_REPRODUCED]
        suspect = Suspect(
            built,
            compute=execution.fetch,
            names=set(names),
            runner=shlex.join(["--trt", "--strongly-typed", *(["--plugins", *plugins] if plugins else [])]),
            environment="POLYGRAPHY_USE_TENSORRT_RTX=1" if bundle.engine.backend == "rtx" else "",
        )
        widened = {tensor.name: feeds[tensor.name].astype(tensor.dtype) for tensor in reference.graph.inputs}
        fault, errors = trace(reference, suspect, widened, limit, evidence, None)
    return fault, errors, [] if fault else [f"a debug build fails too, but no tensor's relative error tops {limit:g}."]


def _inner_floats(model: Model) -> list[str]:
    """Those that depend on an input. TensorRT folds the others, and needs many of the integers as shapes."""
    varying = Flow(model).downstream(model.graph.inputs)
    tensors = (tensor for node in model.graph.nodes for tensor in node.outputs if tensor.name in varying)
    return [tensor.name for tensor in tensors if tensor.dtype is not None and np.dtype(tensor.dtype).name in _FLOATS]


@contextmanager
def _run_debug_engine(bundle: Bundle, model: Model, profile: int, feeds: Tensors) -> Iterator[Execution]:
    """Build `model` with the real engine's profile and options, and run it. Its outputs stay on the GPU."""
    shipped = bundle.engine
    backend = Backend(name=shipped.backend, version=shipped.tensorrt_version)
    ranges = {tensor.name: shipped.profiles[profile][tensor.name] for tensor in model.graph.inputs}
    stored = bundle.manifest.recipe.get("build")
    # The recipe's other keys name paths and GPUs of the host that built the bundle.
    kept = ("workspace", "optimization_level", "hardware_compatibility", "tf32", "embed_plugins")
    options = {key: value for key, value in stored.items() if key in kept} if isinstance(stored, dict) else {}
    libraries = [bundle.file(library.path) for library in shipped.plugins]
    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch:
        graph = save_model(model, Path(scratch) / "debug.onnx")[0]
        local = BuildOptions.model_validate({**options, "gpus": [host.require_gpu().architecture]})
        record = build_engine(graph, graph.parent, backend, [ranges], local, libraries=libraries)
        with open_engine(graph.parent, record) as engine, closing(Execution(engine, specialised=True)) as execution:
            execution.bind({name: feeds[name] for name in ranges})
            execution.upload()
            execution.enqueue()
            yield execution
