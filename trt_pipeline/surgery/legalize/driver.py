"""Applying the rules to the nodes that a backend refuses, until none is left or no rule helps."""

from __future__ import annotations

from dataclasses import dataclass, field
from importlib import import_module

import onnx
import onnx.version_converter

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import MIN_OPSET, Builder
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.functions import inline_functions, transform_proto
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.lookups import specs, type_name
from trt_pipeline.graph.model import Model, all_graphs, all_nodes
from trt_pipeline.graph.opset import opset_obstacle, raise_opset
from trt_pipeline.oracle.constants import Constants
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.surgery import Refusal, Rewrite
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize import rules
from trt_pipeline.surgery.legalize.contrib import activations, aliases, attention, blocked_weights, norms, products
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.sequence_outputs import split_outputs
from trt_pipeline.surgery.legalize.widening import can_widen, widen
from trt_pipeline.surgery.limits import refused_nodes
from trt_pipeline.surgery.limits.types import FOREIGN_INTEGERS

#: The rules build nodes of this opset or later, which have integer types and their sizes as operands.
OPSET = 13

#: A rule is only tried when no earlier one has work left, so the cheaper of two ways comes first.
_ORDER = """fold unread_outputs plain_scatter stored_operands sliced_sort loop_rounds unroll sequences linear_models
    dynamic_quantize function_body compress masks scatter
    tensor_scatter resize_axes resize pool pool_indices unpool col2im affine_grid grid_sample dft stft cumprod
    determinant deform_conv roi_align ellipsis float_modulo vectors operand_types integer_power bitwise bit_shift
    bit_cast qlinear integer_products quantised_layout quantised_weights centred_uint8 asymmetric"""
RULES: dict[str, Rule] = {name: import_module(f"{rules.__name__}.{name}").RULE for name in _ORDER.split()}
#: These come first, since they give standard nodes that the others may have to rewrite.
CONTRIB_RULES = (
    *aliases.RULES,
    *activations.RULES,
    *norms.RULES,
    *attention.RULES,
    *products.RULES,
    *blocked_weights.RULES,
)


@dataclass
class Changes:
    rewrote: list[Rewrite] = field(default_factory=list)
    #: Why a rule for its operator could not rewrite a node that is still refused.
    declined: list[Refusal] = field(default_factory=list)
    split_outputs: dict[str, list[str]] = field(default_factory=dict)
    #: The rules that were used.
    rules: list[Rule] = field(default_factory=list)


def legalize(model: Model, backend: Backend) -> Changes:
    """Rewrite `model` in place. One that `backend` takes is left alone."""
    changes, probe = Changes(), model
    if model.header.functions:
        probe = model.copy()
        inline_functions(probe)
        infer_shapes(probe)
    if not any(refused_nodes(probe, backend)) and not _foreign_inputs(model) and not _has_eager_work(probe, backend):
        return changes
    inline_functions(model)
    modernise(model)
    nodes = list(all_nodes(model.graph))
    for opset in sorted({rule.best_opset for rule in CONTRIB_RULES if any(map(rule.is_for, nodes))}):
        if opset > model.opset and not opset_obstacle(model, opset):
            raise_opset(model, opset)
    _apply_rules(model, backend, changes)
    changes.split_outputs = split_outputs(model)
    changes.rewrote += [
        Rewrite(node=name, description="became an output for each tensor") for name in changes.split_outputs
    ]
    model.tidy()
    # Widening comes last, as the rules need the narrow types, and once, as it leaves them where they cannot go.
    if widened := widen(model, [node for _, node, _ in refused_nodes(model, backend) if can_widen(node)]):
        changes.rewrote += widened
        model.tidy()
        _apply_rules(model, backend, changes)
    return changes


def modernise(model: Model) -> None:
    """Raise the opset to `OPSET`. Our converter keeps every tensor's name, so ONNX's gets only what it refuses."""
    if not model.opset:  # it has only operators of other domains
        model.header.opset_import.add(domain="", version=OPSET)
    if not (obstacle := opset_obstacle(model, OPSET)):
        raise_opset(model, OPSET)
        return
    refusal = InputError(f"{obstacle} Export the model again with opset {OPSET} or later.")
    inputs = specs(model.graph.inputs)
    try:
        transform_proto(model, lambda proto: onnx.version_converter.convert_version(proto, OPSET))
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise refusal from error
    if specs(model.graph.inputs) != inputs:  # it takes the batch axis off a Scan's inputs
        raise refusal


def _all_rules() -> list[Rule]:
    return [*CONTRIB_RULES, *RULES.values()]


def _has_eager_work(model: Model, backend: Backend) -> bool:
    eager = [rule for rule in _all_rules() if rule.eager]
    if not any(rule.is_for(node) for node in all_nodes(model.graph) for rule in eager):
        return False
    return model.opset >= MIN_OPSET and _step(model.copy(), backend, Changes())


def _apply_rules(model: Model, backend: Backend, changes: Changes) -> None:
    while _step(model, backend, changes):
        model.tidy()
    model.tidy()  # a rule may have built nodes before it declined


def _step(model: Model, backend: Backend, changes: Changes) -> bool:
    """Apply the first rule that has work to do. What it builds may be refused in turn, and is left for later steps."""
    infer_shapes(model)
    facts = Facts(model)
    constants = Constants(model, facts)
    everything = [(graph, node) for graph in all_graphs(model.graph) for node in graph.nodes]
    refused = [(graph, node) for graph, node, limit in refused_nodes(model, backend) if limit.rewritable]
    obstacles: dict[str, str] = {}
    for rule in _all_rules():
        places = ((graph, node) for graph, node in (everything if rule.eager else refused) if rule.is_for(node))
        sites = (Site(node, Builder(model, node.name, graph), facts, constants) for graph, node in places)
        if done := [site.node.name for site in sites if _apply(rule, site, obstacles)]:
            changes.rewrote += [Rewrite(node=name, description=rule.description) for name in done]
            changes.rules += [] if rule in changes.rules else [rule]
            return True
    changes.declined = [
        Refusal(node=node.name, reason=obstacles[node.name]) for _, node in refused if node.name in obstacles
    ]
    return False


def _apply(rule: Rule, site: Site, obstacles: dict[str, str]) -> bool:
    try:
        rule.rewrite(site)
    except Declined as declined:
        if str(declined):
            obstacles[site.node.name] = str(declined)
        return False
    return True


def _foreign_inputs(model: Model) -> bool:
    return any(type_name(tensor) in FOREIGN_INTEGERS for tensor in model.graph.inputs)
