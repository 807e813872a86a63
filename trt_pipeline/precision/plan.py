"""Deciding which nodes stay FP32, from the graph, the samples and the recipe."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.weights import is_large
from trt_pipeline.oracle.rounding import MOVING_OPS
from trt_pipeline.precision import states
from trt_pipeline.precision.convert import Converter
from trt_pipeline.precision.floors import floor_pins
from trt_pipeline.precision.formats import Format
from trt_pipeline.precision.islands import choose_narrow
from trt_pipeline.precision.judge import Judge, PrecisionGoal
from trt_pipeline.precision.magnitudes import Magnitudes
from trt_pipeline.precision.masks import find_masks
from trt_pipeline.precision.operators import LAYER_OPS, obstacle, operands, unpacks_weights
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.precision.overrides import chosen_ends, named_nodes, typed_nodes
from trt_pipeline.precision.ranges import RangeMeter, Ranges
from trt_pipeline.precision.scaling import rescale_layers
from trt_pipeline.precision.screening import screen
from trt_pipeline.precision.structure import Pin, Roles, promised_pins, selecting_nodes, structural_pins
from trt_pipeline.precision.underflow import underflow_pins
from trt_pipeline.precision.unsampled import unsampled_pins
from trt_pipeline.progress import track


@dataclass(frozen=True)
class PrecisionPlan:
    """All sets and keys are names of nodes, except `narrow_ends`."""

    #: Still FP32 throughout, but with its layers rescaled.
    model: Model
    converter: Converter
    #: Why each node that must be FP32 is.
    pins: dict[str, str]
    #: The pins that follow from the graph's contracts and operators, which no samples could change.
    inevitable: set[str]
    #: Narrow however many Casts that takes, unless pinned or promoted.
    anchors: set[str]
    #: Narrow if all these layers are, and otherwise FP32.
    followers: dict[str, set[str]]
    forced: set[str]
    narrow_ends: set[str]
    rescaled: list[str]
    #: How many weights each layer multiplies by.
    layer_sizes: dict[str, int]

    def narrow_nodes(self, promoted: Collection[str] = ()) -> set[str]:
        wide = {*self.pins, *promoted}
        wide.update([name for name, layers in self.followers.items() if layers & wide and name not in self.forced])
        return choose_narrow(self.model, wide, {*self.anchors, *self.followers}, self.narrow_ends)


def make_plan(model: Model, options: PrecisionOptions, goal: PrecisionGoal, judge: Judge) -> PrecisionPlan:
    """`model` must have its types inferred, and is edited."""
    narrow = Format(options.type, options.headroom)
    roles = Roles(Flow(model))
    narrow_ends = {
        *chosen_ends(model.graph.inputs, options.narrow_inputs, "narrow_inputs"),
        *chosen_ends(model.graph.outputs, options.narrow_outputs, "narrow_outputs", spared=goal.exact_outputs),
    }
    pins, inevitable, forced = _before_measuring(roles, options, narrow, goal)

    ranges = _measure(roles, narrow, goal, judge)
    if not (options.narrow_inputs or options.narrow_outputs):
        narrow_ends.update(states.caches(roles.flow, goal.signature, ranges, narrow))
    narrow_ends = states.with_other_sides(narrow_ends, roles.flow, goal.signature)
    for node in states.in_place_updates(roles.flow):
        if node.inputs[0].name in narrow_ends:
            pins.pop(node.name, None)
            forced.add(node.name)
        else:
            pins[node.name] = "it updates an FP32 input in place"
            forced.discard(node.name)
            inevitable.add(node.name)
    for name in sorted(narrow_ends):
        if name in ranges and ranges[name].peak > narrow.largest:
            raise CheckFailed(
                f'"{name}" reaches {ranges[name].peak:.3g} on the samples, which overflows {narrow}. '
                "Leave it out of narrow_inputs and narrow_outputs.",
                key=("precision",),
            )
    rescaled = rescale_layers(model, ranges, narrow, skip=pins)
    for layer, multiplications in rescaled.items():
        pins.update(dict.fromkeys(multiplications, f'it scales "{layer}" into the range of {narrow}'))
    roles = Roles(Flow(model)) if rescaled else roles
    magnitudes = Magnitudes(roles, ranges, narrow)
    masks = find_masks(magnitudes)
    _add(pins, [*magnitudes.pins(masks.exempt), *masks.pins, *underflow_pins(magnitudes)], unless=forced)

    nodes = [node for node in roles.flow.nodes if operands(node) and node.name not in pins]
    # Without layers there is nothing to gather round, and the fewest Casts would mean converting nothing.
    anchors = [node for node in nodes if _is_anchor(node)] or [n for n in nodes if n.op not in MOVING_OPS] or nodes
    return PrecisionPlan(
        model=model,
        converter=Converter(model, narrow, masks.floors, narrow_ends),
        pins=pins,
        inevitable=inevitable,
        anchors={node.name for node in anchors} | forced,
        followers=selecting_nodes(roles, goal.exact_outputs),
        forced=forced,
        narrow_ends=narrow_ends,
        rescaled=list(rescaled),
        layer_sizes={node.name: roles.weight_count(node) for node in roles.flow.find(*LAYER_OPS)},
    )


def _before_measuring(
    roles: Roles, options: PrecisionOptions, narrow: Format, goal: PrecisionGoal
) -> tuple[dict[str, str], set[str], set[str]]:
    """The pins that need no samples, those of them that are inevitable, and the forced nodes."""
    nodes, opset = roles.flow.nodes, roles.flow.model.opset
    pins: dict[str, str] = {}
    _add(pins, ((node, reason) for node in nodes if (reason := obstacle(node, opset, narrow))))

    kept = named_nodes(nodes, options.keep_fp32, "keep_fp32")
    forced = {node.name for node in named_nodes(nodes, options.force, "force")}
    for name in options.force.nodes:
        if name in pins:
            raise InputError(f'node "{name}" cannot be {narrow}: {pins[name]}.', key=("precision", "force"))
    # Where patterns overlap, the node stays FP32 unless force names it in full.
    forced -= {node.name for node in kept if node.name not in options.force.nodes}
    _add(pins, promised_pins(roles, goal.exact_outputs), unless=forced)
    _add(pins, unsampled_pins(roles, goal.unsampled), unless=forced)
    inevitable = set(pins)

    kept += typed_nodes(nodes, options.keep_fp32, "keep_fp32")
    _add(pins, ((node, "the recipe keeps it") for node in kept), unless=forced)
    forced.update(node.name for node in typed_nodes(nodes, options.force, "force"))
    structural = list(structural_pins(roles))
    _add(pins, structural, unless={*forced, *selecting_nodes(roles, goal.exact_outputs)})
    floored = list(floor_pins(roles, narrow))
    _add(pins, floored, unless=forced)
    return pins, inevitable | {node.name for node, _ in (*structural, *floored)}, forced - pins.keys()


def _measure(roles: Roles, narrow: Format, goal: PrecisionGoal, judge: Judge) -> Ranges:
    meter = RangeMeter(roles.flow.model, goal.threads)
    for batch, feeds in enumerate(track(goal.batches, "measuring ranges")):
        judge.offer(batch, meter.add(feeds))
    if goal.screening:
        for feeds in screen(meter, goal.screening, narrow, roles.data):
            judge.include(feeds)
    return meter.ranges()


def _add(pins: dict[str, str], more: Iterable[Pin], unless: Collection[str] = ()) -> None:
    for node, reason in more:
        if node.name not in pins and node.name not in unless and operands(node):
            pins[node.name] = reason


def _is_anchor(node: gs.Node) -> bool:
    """Layers and weights are the point of it all, and an FP32 Softmax would split a fused attention."""
    has_weights = any(isinstance(t, gs.Constant) and is_large(t.values) for t in operands(node))
    is_table = (has_weights and node.op == "Gather") or unpacks_weights(node)
    return node.op in LAYER_OPS or node.op == "Softmax" or bool(node.domain) or is_table
