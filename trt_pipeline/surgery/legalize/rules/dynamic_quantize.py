"""DynamicQuantizeLinear becomes its definition: the tensor's range, and a Q node."""

from __future__ import annotations

from trt_pipeline.surgery.legalize.rule import Rule
from trt_pipeline.surgery.legalize.rules import function_body

RULE = Rule(
    ("DynamicQuantizeLinear",),
    function_body.rewrite,
    "became its definition in simpler operators",
    "a value halfway between two quantised levels may go to the other, which later layers pass on",
    requantises=True,
)
