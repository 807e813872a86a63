"""Where along a graph an error appears."""

from __future__ import annotations

from trt_pipeline.schema import Record


class TensorError(Record):
    tensor: str
    node: str
    op: str
    relative: float | None
    """Relative L2 error against the FP32 oracle. Null when the tensor is not finite."""


class Fault(TensorError):
    """The first tensor that diverges."""

    summary: str
    """One or two sentences for the user."""
    files: list[str] = []
    """The smallest subgraph that shows it and its inputs, relative to the bundle."""
    command: str = ""
    """The Polygraphy command that reproduces it, run from the bundle."""
