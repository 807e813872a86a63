"""How fast the engine ran, and where."""

from __future__ import annotations

from trt_pipeline.records.engine import Gpu
from trt_pipeline.schema import Record


class BenchRecord(Record):
    gpu: Gpu
