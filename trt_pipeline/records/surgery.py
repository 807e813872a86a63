"""What a surgery pass did."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from pydantic import JsonValue

from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.placement import Placement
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


class PixelInput(Record):
    """What an input takes once a pass has moved its normalisation into the graph."""

    scale: float = 1.0
    """What 0 to 255 pixel values are to be multiplied by."""
    channel_order: Literal["rgb", "bgr"] = "rgb"
    frames: Placement | None = None
    """Where a frame lies in the model's own input, if the graph resizes it too."""
    maps_back: bool = False
    """Whether the graph then gives its coordinates in the frame's pixels."""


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
    pixel_inputs: dict[str, PixelInput] = {}
    requantised: bool = False
    """Integer layers became float ones, so a value on the edge of a quantised level may round the other way."""


class PassRecord(Outcome):
    name: str
    absorbed: list[str] = []
    """The recipe's taps that no longer exist after this pass."""
