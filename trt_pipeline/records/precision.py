"""What the precision stage converted, and what it left in FP32."""

from __future__ import annotations

from trt_pipeline.schema import Record


class KeptNode(Record):
    node: str
    op: str
    reason: str
    """Completes "it stays FP32 because"."""


class PrecisionRecord(Record):
    type: str
    """`fp32` if that was asked for, or if the graph has nothing that may be narrow. `warnings` then says so."""
    weight_coverage: float
    """The share of floating-point weight elements that are stored in the narrow type."""
    node_coverage: float
    """The share of floating-point nodes that compute in it."""
    kept_fp32: list[KeptNode] = []
    casts: int = 0
    """The number of Casts between FP32 and the narrow type."""
    rescaled: list[str] = []
    """Layers that stay narrow because their operands were scaled by powers of two."""
    promoted: list[str] = []
    """The nodes of `kept_fp32` that went back to FP32 to meet the tolerance."""
    warnings: list[str] = []
