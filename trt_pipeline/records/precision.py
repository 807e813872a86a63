"""What the precision stage converted, and what it left in a wider type."""

from __future__ import annotations

from trt_pipeline.schema import Record

TIMING_ONLY = (
    'this bundle is fit only for timing: its recipe says "samples: noise", so on real inputs its answers may be wrong '
    "or NaN. Give real samples and run the recipe again before serving it."
)


class KeptNode(Record):
    node: str
    op: str
    reason: str
    """Completes "it stays FP32 because"."""


class FloatLayer(Record):
    node: str
    op: str
    reason: str
    """Completes "it is not quantised because"."""
    share: float
    """Of the multiplications by weights."""
    error: float | None = None
    """What quantising it, and the layers that share its input, did to the answers, as a share of the default limit."""


class QuantizedLayer(Record):
    node: str
    op: str
    writes_floats: str | None
    """Why it does, by NVIDIA's rules for classic TensorRT. Null if it reads and writes 8 bits."""


class QuantizationRecord(Record):
    multiplications: dict[str, float]
    """The share of the multiplications by weights in each type, such as `int8` and `fp16`."""
    layers: list[QuantizedLayer] = []
    foreign: bool = False
    """Whether the source came with its Q/DQ nodes. The fields below are then empty."""
    float_layers: list[FloatLayer] = []
    calibration_samples: int = 0
    held_out_samples: int = 0
    """How many others `check` used. With 0, it used the calibration samples."""
    calibration_cached: bool = False
    error: float | None = None
    """On the calibration samples, as a share of the limit."""


class PrecisionRecord(Record):
    type: str
    """`fp32` if that was asked for, or if the graph has nothing that may be narrow. `warnings` then says so."""
    weight_coverage: float
    """The share of the weight elements that are stored in that type."""
    node_coverage: float
    """The share of floating-point nodes that compute in FP16 or BF16."""
    kept_fp32: list[KeptNode] = []
    casts: int = 0
    """The number of Casts between FP32 and the narrow type."""
    rescaled: list[str] = []
    """Layers that stay narrow because their operands were scaled by powers of two."""
    promoted: list[str] = []
    """The nodes of `kept_fp32` that went back to FP32 to meet the tolerance."""
    timing_only: bool = False
    """Whether the recipe says `samples: noise`, so that the engine must not be served."""
    warnings: list[str] = []
    quantization: QuantizationRecord | None = None
