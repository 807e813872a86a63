"""The recipe's `precision` section."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import model_validator

from trt_pipeline.schema import AnyCase, Options


class PrecisionOptions(Options):
    type: Annotated[Literal["fp32", "fp16", "bf16"], AnyCase] = "fp16"
    """`fp32` leaves the graph as it is."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data
