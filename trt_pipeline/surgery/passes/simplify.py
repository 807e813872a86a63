"""`simplify`: fold constants and fixed shapes, and remove nodes that do nothing or repeat another."""

from __future__ import annotations

from trt_pipeline.graph.model import Model
from trt_pipeline.records.surgery import Outcome
from trt_pipeline.surgery.contract import Context, Pass, PassOptions
from trt_pipeline.surgery.simplification import simplify


class SimplifyOptions(PassOptions):
    pass


def apply(model: Model, options: SimplifyOptions, context: Context) -> Outcome:
    return simplify(model)


PASS = Pass(SimplifyOptions, apply, looks_for="node to fold or remove")
