"""The recipe's `check` section."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from trt_pipeline.records.comparison import DetectionTolerance, Tolerance
from trt_pipeline.schema import Options, RecipePath

MOST_THREADS = 1024


class CheckOptions(Options):
    tolerance: Tolerance = Tolerance()
    """Limits for every output. By default the relative error may be 1e-4 in FP32, 1e-2 in FP16, 5e-2 in BF16."""
    outputs: dict[str, Tolerance] = {}
    """Limits for single outputs, each of which replaces the same one of `tolerance`."""
    detections: DetectionTolerance = DetectionTolerance()
    """When two detections count as the same."""
    kinds: dict[str, str] = {}
    """What an output is, if the evidence does not decide, such as `classes`, `embedding` or `tensor`."""
    reference: RecipePath | None = None
    """The float ONNX model to compare with, for a source that someone else has quantised. By default, the
    source without the Q/DQ nodes of its activations."""
    taps: dict[str, str] = {}
    """Inner tensors to follow through the stages, by the alias to call them."""
    threads: Annotated[int, Field(gt=0, le=MOST_THREADS)] | None = None
    """Threads for the oracle. Results are bit-identical at a fixed count. By default, one for each core."""

    def limits_top_class(self, output: str) -> bool:
        """Whether a limit that only classes can meet applies to this output."""
        tolerances = (self.tolerance, self.outputs.get(output, Tolerance()))
        return any(one.top_class is not None or one.each_class is not None for one in tolerances)

    @property
    def sets_limits(self) -> bool:
        return bool(self.model_fields_set & {"tolerance", "outputs", "detections"})
