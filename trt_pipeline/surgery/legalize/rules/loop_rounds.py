"""A Loop whose condition always ends it after the same number of rounds gets that number for its trip count."""

from __future__ import annotations

from trt_pipeline.graph.builder import Builder
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.limits.loops import decided_by, may_stack_fewer, trial_rounds


def rewrite(site: Site) -> None:
    g, loop, body = site.g, site.node, site.attr("body")
    if not may_stack_fewer(loop, g.model):
        raise Declined
    if decided_by(loop, g.model) != "constants":
        raise Declined("its number of rounds follows the sizes of the inputs, which set_input_shapes can fix")
    rounds, limit = next(trial_rounds(loop, g.model), (0, None))
    if not rounds or rounds == limit:
        raise Declined
    loop.inputs[0], loop.inputs[1] = g.ints(rounds).tensor, g.constant(True).tensor
    inner = Builder(g.model, g.scope, body)
    goes_on = inner.op("Identity", inner.wrap(body.inputs[1])).tensor
    goes_on.shape, body.outputs[0] = body.inputs[1].shape, goes_on


RULE = Rule(("Loop",), rewrite, "now has the trip count at which its condition ended it")
