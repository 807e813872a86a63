"""The plan, and what a host needs to run it."""

from __future__ import annotations

from typing import Literal

from trt_pipeline.schema import Record
from trt_pipeline.shapes import ShapeRange, TensorSpec

BackendName = Literal["tensorrt", "rtx"]
HardwareCompatibility = Literal["none", "same_compute_capability", "ampere_plus"]

MODULES: dict[BackendName, str] = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}
#: TensorRT refuses a TopK with a larger K.
MAX_TOP_K = 3840


class Backend(Record):
    name: BackendName
    version: str

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.name == 'rtx' else 'TensorRT'} {self.version}"

    @property
    def module(self) -> str:
        return MODULES[self.name]

    @property
    def release(self) -> tuple[int, ...]:
        """Major and minor version."""
        return tuple(int(part) for part in self.version.split(".")[:2])


class Gpu(Record):
    name: str
    architecture: str
    """Such as `sm_89`."""
    cuda_driver: str
    """The newest CUDA version that the driver supports."""


class Kernel(Record):
    name: str
    kind: str
    nodes: list[str]
    """The ONNX nodes that it computes."""
    bytes_read: int | None = None
    """Its inputs and weights, each counted whole. Null where a size varies within the profile."""
    bytes_written: int | None = None
    copies_to_host: bool = False
    """Whether the host waits for its result, as it does for the condition of a loop."""


class PluginLibrary(Record):
    path: str
    """Relative to the bundle."""
    sha256: str
    embedded: bool
    """Whether the plan carries the library, so that it need not be loaded first."""


class EngineRecord(Record):
    sha256: str
    size_bytes: int
    backend: BackendName
    tensorrt_version: str
    """All four parts. A plan loads under this version only."""
    gpus: list[str]
    """The architectures that can run it, such as `sm_89`."""
    excluded_gpus: dict[str, str] = {}
    """Those that the builder left out, each with the data type that it lacks."""
    built_on: str | None
    """The GPU that classic TensorRT tuned it on."""
    hardware_compatibility: HardwareCompatibility
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    profiles: list[dict[str, ShapeRange]]
    plugins: list[PluginLibrary]
    standard_plugins: bool = False
    """Whether it needs the plugins that ship with TensorRT, such as `EfficientNMS_TRT` or the one behind RoiAlign."""
    kernels: list[Kernel]
    fused_attentions: int
    activation_bytes: int | None
    weight_bytes: int | None
