"""The recipe's `bench` section."""

from __future__ import annotations

from pydantic import PositiveInt

from trt_pipeline.schema import Options


class BenchOptions(Options):
    batch_sizes: list[PositiveInt] | None = None
    """The batch sizes to time."""
