"""Which layers may be quantised, and why the others may not."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.model import Model
from trt_pipeline.precision.floors import floor_pins
from trt_pipeline.precision.formats import Format
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.precision.overrides import named_nodes, typed_nodes
from trt_pipeline.precision.structure import Roles
from trt_pipeline.quantize.layers import WEIGHTED_OPS, Layer, QdqSite, as_layer, group_by_source
from trt_pipeline.quantize.work import weighted_layers


@dataclass(frozen=True)
class Candidates:
    sites: list[QdqSite]
    #: The names of the sites that the recipe insists on.
    forced: set[str]
    #: Why each other layer stays in floating point, by its name.
    reasons: dict[str, str]
    #: Those of them that compute features for a logarithm or the like, such as a spectrogram.
    front_end: set[str]


def find_candidates(model: Model, options: PrecisionOptions, rescaled: Collection[str]) -> Candidates:
    """`rescaled` names the layers whose operands had to be scaled into the range of FP16."""
    roles = Roles(Flow(model))
    nodes, outer = roles.flow.nodes, {node.name for node in model.graph.nodes}
    kept, forced = _from_the_recipe(nodes, options)
    floored = {node.name: why for node, why in floor_pins(roles, Format("fp16", options.headroom))}
    front_end = floored.keys() - forced

    def consider(node: gs.Node) -> Layer | str:
        if node.op not in WEIGHTED_OPS:
            return f"TensorRT has no quantised {node.op}"
        if node.name not in outer:
            return "it is in the body of an If, a Loop or a Scan"
        if not roles.is_learned(node):
            return "it selects or decodes with fixed weights"
        if node.name in front_end:
            return floored[node.name]
        if node.name in rescaled:
            return "its values are outside the range of FP16"
        return "the recipe keeps it" if node.name in kept else as_layer(node)

    found = {node.name: consider(node) for node in weighted_layers(roles)}
    reasons = {name: reason for name, reason in found.items() if isinstance(reason, str)}
    for name in options.force.nodes:
        if name in reasons:
            message = f'node "{name}" cannot be {options.type.upper()}: {reasons[name]}.'
            raise InputError(message, key=("precision", "force"))
    sites = group_by_source([layer for layer in found.values() if isinstance(layer, Layer)])
    insisted = {site.name for site in sites if any(layer.name in forced for layer in site.layers)}
    return Candidates(sites, insisted, reasons, front_end & reasons.keys())


def _from_the_recipe(nodes: list[gs.Node], options: PrecisionOptions) -> tuple[set[str], set[str]]:
    """The names of the kept nodes and of the forced ones. As in FP16, names win over operators."""
    keeps = [(options.keep_fp16, "keep_fp16"), (options.keep_fp32, "keep_fp32")]
    named = {node.name for keep in keeps for node in named_nodes(nodes, *keep)} - set(options.force.nodes)
    forced = {node.name for node in named_nodes(nodes, options.force, "force")} - named
    kept = named | ({node.name for keep in keeps for node in typed_nodes(nodes, *keep)} - forced)
    return kept, (forced | {node.name for node in typed_nodes(nodes, options.force, "force")}) - kept
