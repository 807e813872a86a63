"""A Loop that its condition ends gets the true number of rounds for its trip count, and a condition that holds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.walk import skip_back
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.limits.loops import decided_by, has_growing_state, may_stack_fewer, never_stops, trial_rounds

_UNCOUNTED = "its number of rounds follows the sizes of the inputs, which set_input_shapes can fix"


def rewrite(site: Site) -> None:
    g, loop, body = site.g, site.node, site.attr("body")
    stacks = may_stack_fewer(loop, g.model)
    if not stacks and (never_stops(loop) or not has_growing_state(loop, site.facts)):
        raise Declined
    if (cause := decided_by(loop, g.model)) == "values":
        raise Declined("when it stops depends on the values of the inputs")
    if stacks and cause == "constants":
        rounds, limit = next(trial_rounds(loop, g.model), (0, None))
        if not rounds or rounds == limit:
            raise Declined
        count = g.ints(rounds)
    else:
        count = _counted_rounds(site)
    loop.inputs[0], loop.inputs[1] = count.tensor, g.constant(True).tensor
    inner = Builder(g.model, g.scope, body)
    goes_on = inner.op("Identity", inner.wrap(body.inputs[1])).tensor
    goes_on.shape, body.outputs[0] = body.inputs[1].shape, goes_on


def _counted_rounds(site: Site) -> Value:
    """For `while i < n`, as TensorFlow writes an RNN over any number of steps."""
    g = site.g
    rounds = g.maximum(reduce(g.minimum, _steps_left(site, site.attr("body").outputs[0])), 1)
    if limit := site.optional(0):
        rounds = g.minimum(rounds, g.reshape(limit, []))
    if (first := site.optional(1)) and not np.all(site.known(first)):
        rounds = g.where(g.reshape(first, []), rounds, 0)
    return site.folded(rounds)


def _steps_left(site: Site, condition: gs.Tensor) -> Iterator[Value]:
    """For each test of a counter, how far that starts below its limit."""
    node = producer(_plain(condition))
    if node and node.op == "And":
        for part in node.inputs:
            yield from _steps_left(site, part)
    elif node and node.op in ("Less", "Greater"):
        counter, limit = node.inputs if node.op == "Less" else node.inputs[::-1]
        last, first = (
            site.g.reshape(site.g.wrap(end).astype(np.int64), [])
            for end in (_outside(site, limit), _start(site, counter))
        )
        yield last - first
    else:
        raise Declined(_UNCOUNTED)


def _start(site: Site, counted: gs.Tensor) -> gs.Tensor:
    """The first value of the state that `counted` is, after it has gone up by 1."""
    step = producer(_plain(counted))
    for first, taken, given in _states(site):
        others = [one for one in step.inputs if _plain(one) is not taken] if step and step.op == "Add" else []
        if given is _plain(counted) and len(others) == 1 and site.facts.scalar(others[0]) == 1:
            return first
    raise Declined(_UNCOUNTED)


def _outside(site: Site, tensor: gs.Tensor) -> gs.Tensor:
    """A tensor of the outer graph that has the value which this one has in every round."""
    tensor, body = _plain(tensor), site.attr("body")
    if (value := site.facts.constant(tensor)) is not None:
        return site.g.constant(value).tensor
    if unchanged := [first for first, taken, given in _states(site) if tensor is taken is given]:
        return unchanged[0]
    if any(tensor is one for one in (*body.inputs, *(result for node in body.nodes for result in node.outputs))):
        raise Declined(_UNCOUNTED)
    return tensor


def _states(site: Site) -> Iterator[tuple[gs.Tensor, gs.Tensor, gs.Tensor]]:
    body = site.attr("body")
    return zip(site.node.inputs[2:], body.inputs[2:], map(_plain, body.outputs[1:]), strict=False)


def _plain(tensor: gs.Tensor) -> gs.Tensor:
    return skip_back(tensor, ("Cast", "Identity"))


RULE = Rule(("Loop",), rewrite, "now has the trip count at which its condition ended it")
