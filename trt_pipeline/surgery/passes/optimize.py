"""`optimize`: exact rewrites that leave the builder less work. The rules are in `surgery/optimize/rules/`."""

from __future__ import annotations

from collections import Counter
from importlib import import_module
from typing import Annotated

from pydantic import field_validator

from trt_pipeline.errors import suggest
from trt_pipeline.graph.builder import MIN_OPSET
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.opset import opset_obstacle
from trt_pipeline.records.surgery import Outcome, Refusal, Rewrite
from trt_pipeline.schema import OneOrMore
from trt_pipeline.surgery.contract import Context, Pass, PassOptions
from trt_pipeline.surgery.fusion.rewriting import collector_paused
from trt_pipeline.surgery.optimize import rules
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey

#: In order. Each may make work for those after it.
RULE_NAMES = (
    "chosen_boxes",
    "merge_branches",
    "split_convolutions",
    "narrow_upsampling",
    "channels_last_mean",
    "softmax_mean",
    "attention_layout",
    "key_transpose",
    "equal_heads",
    "attention_biases",
    "unpack_projections",
    "needed_rows",
)


class OptimizeOptions(PassOptions):
    skip: Annotated[list[str], OneOrMore] = []
    """The rules to leave out."""

    @field_validator("skip")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in RULE_NAMES:
                raise ValueError(f'there is no rule "{name}". {suggest(name, RULE_NAMES)}')
        return names


@collector_paused()
def apply(model: Model, options: OptimizeOptions, context: Context) -> Outcome:
    if problem := opset_obstacle(model, MIN_OPSET):
        return Outcome(rewrote=[], notes=[problem])
    rewrote: list[Rewrite] = []
    declined: list[Refusal] = []
    counts: Counter[str] = Counter()
    survey = Survey(model)
    for name in RULE_NAMES:
        rule: OptimizeRule = import_module(f"{rules.__name__}.{name}").RULE
        if name in options.skip or not rule.suits(context):
            continue
        for result in rule.apply(survey):
            if isinstance(result, Rewrite):
                rewrote.append(result)
                counts[name] += 1
            else:
                declined.append(result.model_copy(update={"reason": f"{name}: {result.reason}"}))
        if len(model.graph.nodes) != len(survey.nodes) or counts[name]:
            model.tidy()
            survey = Survey(model)
    return Outcome(rewrote=rewrote, declined=declined, details=dict(counts))


PASS = Pass(OptimizeOptions, apply, looks_for=None)
