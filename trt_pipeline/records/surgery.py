"""What a surgery pass did."""

from __future__ import annotations

from collections.abc import Iterable

from pydantic import Field, JsonValue

from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.schema import Record


class Rewrite(Record):
    node: str
    """The node or tensor where it happened."""
    description: str


class Refusal(Record):
    node: str
    reason: str
    cure: str | None = None
    """The pass that would make the node build, if there is one."""


def by_reason(refusals: Iterable[Refusal]) -> list[str]:
    """One line for each reason, since a model that has an operator usually has dozens."""
    nodes: dict[str, list[str]] = {}
    for refusal in refusals:
        nodes.setdefault(refusal.reason, []).append(refusal.node)
    return [
        f'node "{first}"{f" and {len(others)} more" if others else ""}: {reason}'
        for reason, (first, *others) in nodes.items()
    ]


class Outcome(Record):
    """What a pass did, and what later stages need to know about it."""

    rewrote: list[Rewrite]
    declined: list[Refusal] = []
    notes: list[str] = []
    variant: str | None = None
    """The method or target that the pass chose, if it has several."""
    details: dict[str, JsonValue] = {}
    """The pass's own findings, which only that pass reads."""
    renamed: dict[str, str] = {}
    """Tensors' new names, by their old ones."""
    exact_outputs: list[str] = []
    """Outputs whose arithmetic after the last learned layer must stay FP32."""
    detections: DetectionOutputs | None = None
    inputs: dict[str, InputMeaning] = Field(default={}, exclude=True)
    """The new meanings of the inputs that it changed. The signature stores them."""
    requantised: bool = False
    """Integer layers became float ones, so a value on the edge of a quantised level may round the other way."""


class PassRecord(Outcome):
    name: str
    absorbed: list[str] = []
    """The recipe's taps that no longer exist after this pass."""
