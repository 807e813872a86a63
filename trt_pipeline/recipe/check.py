"""The recipe's `check` section."""

from __future__ import annotations

from pydantic import PositiveInt

from trt_pipeline.records.comparison import DetectionTolerance, Tolerance
from trt_pipeline.schema import Options


class CheckOptions(Options):
    tolerance: Tolerance = Tolerance()
    """Limits for every output. With none set, the relative error may be 1e-4 in FP32, 1e-2 in FP16, 5e-2 in BF16."""
    outputs: dict[str, Tolerance] = {}
    """Limits for single outputs, which replace `tolerance` for them."""
    detections: DetectionTolerance = DetectionTolerance()
    """When two detections count as the same."""
    taps: dict[str, str] = {}
    """Inner tensors to follow through the stages, by the alias to call them."""
    threads: PositiveInt | None = None
    """Threads for the oracle. Results are bit-identical at a fixed count. By default, one for each core."""
