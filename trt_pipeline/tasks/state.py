"""An output that feeds the next step. It is compared as a plain tensor, and is no answer."""

from __future__ import annotations

from trt_pipeline.records.signature import STATE
from trt_pipeline.tasks.tensor import Tensor


class State(Tensor):
    kind = STATE


KIND = State
