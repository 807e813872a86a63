"""The recipe's `precision` section."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from trt_pipeline.records.comparison import Fraction
from trt_pipeline.schema import AnyCase, Options


class Selection(Options):
    """Some of a graph's nodes."""

    nodes: tuple[str, ...] = ()
    """Node names, in which `*` stands for any text. These win over `ops`."""
    ops: tuple[str, ...] = ()
    """Operator types, such as `Softmax`."""


class PrecisionOptions(Options):
    type: Annotated[Literal["fp32", "fp16", "bf16"], AnyCase] = "fp16"
    """`fp32` leaves the graph as it is."""
    keep_fp32: Selection = Selection()
    """Nodes that stay FP32."""
    force: Selection = Selection()
    """Nodes that take the narrow type even where their ranges advise against it."""
    narrow_inputs: bool | tuple[str, ...] = False
    """The FP32 inputs that take the narrow type, or `true` for all of them."""
    narrow_outputs: bool | tuple[str, ...] = False
    """Likewise for outputs. `true` leaves out boxes, scores and detections."""
    headroom: Annotated[float, Field(ge=1, le=1024)] = 4.0
    """How many times larger, or smaller, than on the samples a tensor may become."""
    max_promoted: Fraction = 0.5
    """The largest share of the narrow layers' weights that may go back to FP32 to meet the tolerance."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _consistent(self) -> PrecisionOptions:
        for both in (
            set(self.keep_fp32.nodes) & set(self.force.nodes),
            set(self.keep_fp32.ops) & set(self.force.ops),
        ):
            if both:
                raise ValueError(f'"{min(both)}" is in both keep_fp32 and force. Remove it from one')
        return self
