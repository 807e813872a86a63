"""Finding where an engine goes wrong, in separate builds that give out their inner tensors.

An output stops TensorRT from fusing across it, so the bundle's own plan is never built this way.
"""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Sequence
from contextlib import closing
from functools import partial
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
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.flow import Flow
from trt_pipeline.records.check import GoldenCase
from trt_pipeline.records.comparison import Criteria
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.fault import Fault, TensorError
from trt_pipeline.shapes import Tensors

#: Where along the graph a difference counts as the start of a fault, when the recipe sets no relative limit.
_FAULT_LIMIT = 1e-2
_NOT_REPRODUCED = (
    "a debug build that gives out every inner tensor agrees with the oracle, so the fault probably lies in kernels "
    "that only the real engine fuses. Try another build.optimization_level or TensorRT version."
)


def localise_engine(
    bundle: Bundle, case: GoldenCase, criteria: Criteria, evidence: Path
) -> tuple[Fault | None, list[TensorError], list[str]]:
    """The fault, the error of each tensor, and a warning if there is no fault to name."""
    feeds, _ = read_case(bundle, case)
    try:
        reference, built = (load_model(bundle.file(f"graphs/{stage}.onnx")) for stage in ("surgery", "precision"))
        infer_shapes(built)
        plugins = [library.path for library in bundle.engine.plugins]
        suspect = Suspect(
            built,
            compute=partial(_compute, bundle, built, case.profile, feeds),
            names=_observable(built),
            runner=shlex.join(["--trt", "--strongly-typed", *(["--plugins", *plugins] if plugins else [])]),
            environment="POLYGRAPHY_USE_TENSORRT_RTX=1" if bundle.engine.backend == "rtx" else "",
        )
        widened = {tensor.name: feeds[tensor.name].astype(tensor.dtype) for tensor in reference.graph.inputs}
        fault, errors = trace(reference, suspect, widened, criteria.default.relative or _FAULT_LIMIT, evidence, None)
    except PipelineError as error:  # the verdict stands without it
        return None, [], [f"the fault could not be traced to a node: {error}"]
    return fault, errors, [] if fault else [_NOT_REPRODUCED]


def _observable(model: Model) -> set[str]:
    """The outputs, and the floats that depend on an input. TensorRT folds the rest, or needs them as shapes."""
    varying = Flow(model).downstream(model.graph.inputs)
    floats = {
        name
        for name, tensor in model.tensors().items()
        if name in varying
        and tensor.dtype is not None
        and np.dtype(tensor.dtype).name in ("float32", "float16", "bfloat16")
    }
    return floats | {tensor.name for tensor in model.graph.outputs}


def _compute(bundle: Bundle, model: Model, profile: int, feeds: Tensors, names: Sequence[str]) -> Tensors:
    """Build and run an engine whose outputs are `names`, with the profile and options of the real one."""
    shipped = bundle.engine
    part = extract(model, outputs=names)
    inputs = [tensor.name for tensor in part.graph.inputs]
    options = BuildOptions.model_validate(bundle.manifest.recipe["build"]).model_copy(
        update={
            # The recipe's paths are those of the host that built the bundle.
            "plugins": [bundle.file(library.path) for library in shipped.plugins],
            "timing_cache": True,
            "gpus": [host.require_gpu().architecture],
        }
    )
    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch:
        folder = Path(scratch)
        save_model(part, folder / "debug.onnx")
        backend = Backend(name=shipped.backend, version=shipped.tensorrt_version)
        ranges = {name: shipped.profiles[profile][name] for name in inputs}
        record = build_engine(folder / "debug.onnx", folder, backend, [ranges], options)
        with open_engine(folder, record) as engine, closing(Execution(engine, specialised=True)) as execution:
            return execution.infer({name: feeds[name] for name in inputs})
