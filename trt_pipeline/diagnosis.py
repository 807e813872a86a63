"""What this host can do, and how to fix what it cannot."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import onnx.parser

from trt_pipeline import host
from trt_pipeline.engine.backends import preferred_backend, require_backend
from trt_pipeline.engine.build import build_test_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.errors import HostError, PipelineError
from trt_pipeline.plugin_library.headers import Release
from trt_pipeline.plugin_library.toolchain import find_toolchain
from trt_pipeline.records.engine import BackendName
from trt_pipeline.storage import cache_root


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    ok: bool
    #: What is there, or what is missing and how to get it.
    detail: str


def diagnose() -> list[Diagnosis]:
    probes: dict[str, Callable[[], str]] = {
        "oracle": _oracle,
        "TensorRT-RTX": partial(_builder, "rtx"),
        "classic TensorRT": partial(_builder, "tensorrt"),
        "GPU": _gpu,
        "verify and bench": _runner,
        "plugin library": _plugins,
        "cache": _cache,
    }
    findings = []
    for subject, probe in probes.items():
        try:
            findings.append(Diagnosis(subject, True, probe()))
        except PipelineError as error:
            findings.append(Diagnosis(subject, False, " ".join(str(error).split())))
    return findings


def _oracle() -> str:
    return f"ONNX Runtime {host.package_version('onnxruntime', 'onnxruntime-gpu')}, onnx {onnx.__version__}"


def _builder(name: BackendName) -> str:
    """Only a build proves that a TensorRT works."""
    options = BuildOptions(backend=name, timing_cache=False)
    backend = require_backend(options)
    engine = build_test_engine(backend, options)
    return f"{backend} built a test engine for {', '.join(engine.gpus)}"


def _gpu() -> str:
    try:
        gpu = host.require_gpu()
    except HostError as error:
        raise HostError(f'{error}. Everything up to a plan works without one. In Docker, pass "--gpus all".') from error
    return f"{gpu.name} ({gpu.architecture}), driver for CUDA {gpu.cuda_driver}"


def _runner() -> str:
    if not (version := host.package_version("pycuda")):
        raise HostError('pycuda is not installed. On a GPU host, run pip install ".[gpu]" in a clone; it needs nvcc.')
    host.require_gpu()
    return f"pycuda {version}"


def _plugins() -> str:
    backend = preferred_backend()
    toolchain = find_toolchain(Release.parse(backend.name, backend.version) if backend else None)
    return f"can be built, with the headers of {toolchain.headers.release}"


def _cache() -> str:
    root = cache_root()
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        raise HostError(
            f"cannot write to {root}: {error.strerror}. Set TRT_PIPELINE_CACHE to another folder."
        ) from error
    return f"{root}, {shutil.disk_usage(root).free / 1e9:.0f} GB free"
