"""What the precision stage converted, and what it left in FP32."""

from __future__ import annotations

from trt_pipeline.schema import Record


class KeptNode(Record):
    node: str
    op: str
    reason: str


class PrecisionRecord(Record):
    type: str
    weight_coverage: float
    """The share of floating-point weight elements that are stored in the narrow type."""
    node_coverage: float
    """The share of floating-point nodes that compute in it."""
    kept_fp32: list[KeptNode] = []
