"""A Loop or an If that carries a sequence or a growing tensor is written out, so that each size is known."""

from __future__ import annotations

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.lookups import constant_value, holds_sequence
from trt_pipeline.graph.walk import skip_back
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import stack
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.splice import splice
from trt_pipeline.surgery.limits.loops import has_growing_state

MAX_ROUNDS = 1024


def rewrite(site: Site) -> None:
    grows = site.node.op == "Loop" and has_growing_state(site.node, site.facts)
    if not (grows or any(map(holds_sequence, site.node.outputs))):
        raise Declined
    if site.node.op == "If":
        site.replace(*splice(site.g, site.attr("then_branch" if site.constant(0).item() else "else_branch"), []))
        return
    g, rounds = site.g, _rounds(site)
    carried = [g.wrap(tensor) for tensor in site.node.inputs[2:]]
    scanned: list[list[Value]] = []
    for index in range(rounds):
        _, *results = splice(g, site.attr("body"), [g.ints(index), g.constant(True), *carried])
        scanned.append(results[len(carried) :])
        carried = results[: len(carried)]
    site.replace(*carried, *(stack(list(column), 0) for column in zip(*scanned, strict=True)))


def _rounds(site: Site) -> int:
    body = site.attr("body")
    condition = skip_back(body.outputs[0], ("Identity",))
    goes_on = condition is body.inputs[1] or bool(constant_value(condition))
    if not site.optional(0) or (site.optional(1) and not (goes_on and site.constant(1).item())):
        raise Declined("the number of rounds is only known at run time")
    if not 0 < (rounds := int(site.constant(0).item())) <= MAX_ROUNDS:
        raise Declined(f"it has {rounds} rounds, and only 1 to {MAX_ROUNDS} are unrolled")
    return rounds


RULE = Rule(("If", "Loop"), rewrite, "was unrolled", "an unrolled Loop has a copy of its body for each round")
