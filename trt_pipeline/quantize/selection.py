"""Which layers may be quantised, and why the others may not."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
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
from trt_pipeline.quantize.work import LayerWork, weighted_layers

#: Tensor cores multiply 16 channels at a time, and TensorRT has no FP8 convolution with more taps than this.
_FEWEST_CHANNELS, _MOST_FP8_TAPS = 16, 32


@dataclass(frozen=True)
class QuantisableLayers:
    sites: list[QdqSite]
    #: The names of the sites that the recipe insists on.
    forced: set[str]
    #: Why each other layer stays in floating point, by its name.
    reasons: dict[str, str]
    #: Each site's share of the network's multiplications. A front end, such as a spectrogram, is no part of those.
    shares: dict[str, float]


def find_candidates(
    model: Model, options: PrecisionOptions, rescaled: Collection[str], work: Mapping[str, LayerWork]
) -> QuantisableLayers:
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
        layer = "the recipe keeps it" if node.name in kept else as_layer(node)
        return (_without_fp8_kernel(layer) or layer) if options.type == "fp8" and isinstance(layer, Layer) else layer

    found = {node.name: consider(node) for node in weighted_layers(roles)}
    reasons = {name: reason for name, reason in found.items() if isinstance(reason, str)}
    for name in options.force.nodes:
        if name in reasons:
            message = f'node "{name}" cannot be {options.type.upper()}: {reasons[name]}.'
            raise InputError(message, key=("precision", "force"))
    total = sum(one.multiplications for name, one in work.items() if name not in front_end & reasons.keys()) or 1

    def share(layers: Collection[Layer]) -> float:
        return sum(work[layer.name].multiplications for layer in layers) / total

    layers = [layer for layer in found.values() if isinstance(layer, Layer)]
    small = {x.name: why for x in layers if x.name not in forced and (why := _too_small(x, work[x.name], options))}
    # In a model that is all small layers, whoever asks for 8 bits means those.
    if (large := [layer for layer in layers if layer.name not in small]) and share(large) >= options.min_share:
        layers, reasons = large, reasons | small
    sites = group_by_source(model, layers)
    insisted = {site.name for site in sites if any(layer.name in forced for layer in site.layers)}
    return QuantisableLayers(sites, insisted, reasons, {site.name: share(site.layers) for site in sites})


def _without_fp8_kernel(layer: Layer) -> str | None:
    if layer.is_transposed or layer.window.groups > 1:
        return f"TensorRT has no FP8 kernel for a {'transposed' if layer.is_transposed else 'grouped'} convolution"
    if math.prod(layer.window.kernel) > _MOST_FP8_TAPS:
        return f"TensorRT has no FP8 kernel for a convolution with more than {_MOST_FP8_TAPS} taps"
    return None


def _too_small(layer: Layer, work: LayerWork, options: PrecisionOptions) -> str | None:
    """Why 8 bits would make the layer no faster. The exceptions for INT8 are those of NVIDIA's ModelOpt."""
    if not layer.is_convolution:
        return "a product with one row or one column is no faster in 8 bits" if work.narrowest == 1 else None
    groups, outputs, inputs, _ = layer.matrix.shape
    fewer, more = sorted([groups * outputs, inputs])
    if groups > 1:
        is_exception = groups * outputs % 8 == 0 and min(layer.window.kernel) >= 3
    else:
        is_exception = more >= _FEWEST_CHANNELS and 0 in (fewer % 8, more % 8)
    if fewer >= _FEWEST_CHANNELS or (is_exception and options.type == "int8"):
        return None
    return f"a convolution with fewer than {_FEWEST_CHANNELS} channels is no faster in 8 bits"


def _from_the_recipe(nodes: list[gs.Node], options: PrecisionOptions) -> tuple[set[str], set[str]]:
    """The names of the kept nodes and of the forced ones. As in FP16, names win over operators."""
    keeps = [(options.keep_fp16, "keep_fp16"), (options.keep_fp32, "keep_fp32")]
    named = {node.name for keep in keeps for node in named_nodes(nodes, *keep)} - set(options.force.nodes)
    forced = {node.name for node in named_nodes(nodes, options.force, "force")} - named
    kept = named | ({node.name for keep in keeps for node in typed_nodes(nodes, *keep)} - forced)
    return kept, (forced | {node.name for node in typed_nodes(nodes, options.force, "force")}) - kept
