"""The plan, and what a host needs to run it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from trt_pipeline.schema import Record
from trt_pipeline.shapes import Shape, ShapeRange, TensorSpec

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
    only_copies: bool = False
    """Whether it only moves, reorders or converts values, with no arithmetic."""

    @property
    def bytes_moved(self) -> int | None:
        if self.bytes_read is None or self.bytes_written is None:
            return None
        return self.bytes_read + self.bytes_written


class Totals(Record):
    """Counts from the builder's list of kernels, which are not times. Unknown sizes add nothing."""

    kernels: int
    bytes_moved: int
    copies: int
    """The kernels that only copy."""
    bytes_copied: int

    @classmethod
    def of(cls, kernels: Sequence[Kernel]) -> Totals:
        copies = [kernel for kernel in kernels if kernel.only_copies]
        return cls(
            kernels=len(kernels),
            bytes_moved=sum(kernel.bytes_moved or 0 for kernel in kernels),
            copies=len(copies),
            bytes_copied=sum(kernel.bytes_moved or 0 for kernel in copies),
        )


class Saving(Record):
    """The recipe built without the `optimize` pass and with it, at the same shapes and with the same options."""

    precision: str
    """That of both builds. For a quantised recipe it is FP16."""
    before: Totals
    after: Totals


class Work(Record):
    """What one run does at a profile's optimal shapes."""

    profile: int
    shapes: dict[str, Shape]
    separate_build: bool
    """Whether these are the kernels of a second build that takes only these shapes, which may differ from the plan's.
    TensorRT-RTX gives no sizes for a range of shapes."""
    kernels: list[Kernel]
    saving: Saving | None = None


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
    aliases: dict[str, str] = {}
    """For each output that the engine writes in place, the input whose address it must have."""
    profiles: list[dict[str, ShapeRange]]
    plugins: list[PluginLibrary]
    standard_plugins: bool = False
    """Whether it needs the plugins that ship with TensorRT, such as `EfficientNMS_TRT` or the one behind RoiAlign."""
    kernels: list[Kernel]
    fused_attentions: int
    activation_bytes: int | None
    weight_bytes: int | None
    work: list[Work] = []
    """For each profile that could be counted."""
    work_notes: list[str] = []
    """Why a count is missing."""
