"""How much worse a candidate may be."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from trt_pipeline.schema import OneOrMore, Options

Gate = Literal[
    "contract",
    "answers",
    "metrics",
    "accuracy",
    "fusions",
    "coverage",
    "plan_size",
    "activation_memory",
    "latency",
    "throughput",
]


def _share(value: Any) -> Any:
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", value)):
        return float(match[1]) / 100
    if isinstance(value, bool):
        raise ValueError("a threshold is a share, such as 10%. To turn a gate off, name it under ignore")
    if isinstance(value, int | float) and value > 1:
        raise ValueError(f"{value:g} could mean {value:g}% or {value * 100:g}%. Write it with the percent sign")
    return value


Share = Annotated[float, Field(ge=0), BeforeValidator(_share, json_schema_input_type=float | str)]


class Thresholds(Options):
    """The largest change for the worse that passes. Each is written as `10%` or `0.1`."""

    latency: Annotated[Share, Field(gt=0)] = 0.03
    """Growth of the median time. The default lies between noise and the 5% that it is meant to catch."""
    throughput: Annotated[Share, Field(gt=0, lt=1)] = 0.03
    """Loss of samples per second, likewise."""
    accuracy: Share = 1.0
    """Growth of the worst error against the reference."""
    metrics: Share = 0.005
    """Loss, in percentage points, of mAP, top-1 or any other metric of the `evaluate` stage."""
    answers: bool = False
    """Fail if the two bundles answer the same inputs differently. Leave it off where the model is retrained."""
    plan_size: Share = 0.1
    activation_memory: Share = 0.1
    kernels: Share = 0.1
    """Growth of the number of kernels, which is how fusions that TensorRT lost show."""
    coverage: Share = 0.01
    """Loss, in percentage points, of the weights or the nodes that are FP16 or BF16."""
    ignore: Annotated[list[Gate], OneOrMore] = []
    """Gates to leave out."""
    strict: bool = False
    """Fail also if a gate is inconclusive or could not run."""
