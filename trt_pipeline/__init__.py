"""Turn a trained model into a TensorRT engine, with the evidence that it is right.

The names in `__all__` are the public API. Each is imported on first use, so that the command line starts quickly.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from trt_pipeline.errors import CheckFailed, HostError, InputError, PipelineError
from trt_pipeline.version import __version__

if TYPE_CHECKING:
    from trt_pipeline.bundle.reader import Bundle, open_bundle
    from trt_pipeline.gpu.runner import Runner
    from trt_pipeline.gpu.stream import Stream
    from trt_pipeline.handover.deepstream.write import write_deepstream_model
    from trt_pipeline.handover.package import write_package
    from trt_pipeline.handover.triton import write_triton_model
    from trt_pipeline.inference import infer
    from trt_pipeline.nightly.findings import GateReport
    from trt_pipeline.nightly.gates import compare
    from trt_pipeline.nightly.options import Thresholds
    from trt_pipeline.nightly.results import SuiteResult
    from trt_pipeline.nightly.suite import run_suite
    from trt_pipeline.oracle.api import Normalization, Oracle
    from trt_pipeline.oracle.files import load_tensors, save_tensors
    from trt_pipeline.pipeline.job import Observer, StageFailed
    from trt_pipeline.pipeline.on_gpu import benchmark, verify
    from trt_pipeline.pipeline.rebuild import rebuild
    from trt_pipeline.pipeline.run import run
    from trt_pipeline.recipe.load import load_recipe
    from trt_pipeline.recipe.model import Recipe
    from trt_pipeline.tuning.run import tune

# ONNX Runtime reads this when it is imported. Our child processes inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Likewise numpy's OpenBLAS, whose idle threads would spin after each product and take cores from ONNX Runtime.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

__all__ = [
    "Bundle",
    "CheckFailed",
    "GateReport",
    "HostError",
    "InputError",
    "Normalization",
    "Observer",
    "Oracle",
    "PipelineError",
    "Recipe",
    "Runner",
    "StageFailed",
    "Stream",
    "SuiteResult",
    "Thresholds",
    "__version__",
    "benchmark",
    "compare",
    "infer",
    "load_recipe",
    "load_tensors",
    "open_bundle",
    "rebuild",
    "run",
    "run_suite",
    "save_tensors",
    "tune",
    "verify",
    "write_deepstream_model",
    "write_package",
    "write_triton_model",
]

_HOMES = {
    "Bundle": "bundle.reader",
    "GateReport": "nightly.findings",
    "Normalization": "oracle.api",
    "Observer": "pipeline.job",
    "Oracle": "oracle.api",
    "Recipe": "recipe.model",
    "Stream": "gpu.stream",
    "Runner": "gpu.runner",
    "StageFailed": "pipeline.job",
    "SuiteResult": "nightly.results",
    "Thresholds": "nightly.options",
    "benchmark": "pipeline.on_gpu",
    "compare": "nightly.gates",
    "infer": "inference",
    "load_recipe": "recipe.load",
    "load_tensors": "oracle.files",
    "open_bundle": "bundle.reader",
    "rebuild": "pipeline.rebuild",
    "run": "pipeline.run",
    "run_suite": "nightly.suite",
    "save_tensors": "oracle.files",
    "tune": "tuning.run",
    "verify": "pipeline.on_gpu",
    "write_deepstream_model": "handover.deepstream.write",
    "write_package": "handover.package",
    "write_triton_model": "handover.triton",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
