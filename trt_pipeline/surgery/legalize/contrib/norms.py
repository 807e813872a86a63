"""Norms that ONNX Runtime joins with the sum or the embeddings before them."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.contrib import LAYER_NORM_OPSET, MICROSOFT
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.contrib.products import dequantised
from trt_pipeline.surgery.legalize.rule import Rule, Site


def skip_norm(site: Site) -> None:
    is_rms = "Simplified" in site.node.op
    bias = site.optional(3 if is_rms else 4)
    total = (site.input(0) + bias if bias else site.input(0)) + site.input(1)
    result = _normalise(site, total, site.input(2), None if is_rms else site.optional(3), is_rms=is_rms)
    _require_unread(site, 1, 2)
    site.replace(result, None, None, total)


def plain_norm(site: Site) -> None:
    is_rms = site.node.op.startswith("Simplified")
    if not is_rms and site.g.model.opset >= LAYER_NORM_OPSET:
        raise Declined
    _require_unread(site, 1, 2)
    x, axis = site.input(0), site.attr("axis", -1)
    axes = range(axis if axis < 0 else axis - site.rank(x), 0)
    site.replace(_normalise(site, x, site.input(1), site.optional(2), is_rms=is_rms, axes=tuple(axes), epsilon=1e-5))


def embedding_norm(site: Site) -> None:
    """The quantised form has a scale and a zero point for each of its five weights, after the mask."""
    g, ids, is_quantised = site.g, site.input(0), site.node.op.startswith("Q")

    def weight(position: int) -> Value:
        return dequantised(site, position, position + 6, position + 11) if is_quantised else site.input(position)

    positions = None if is_quantised else site.optional(8)
    total = g.op("Gather", weight(2), ids) + g.op("Gather", weight(3), positions or g.arange(g.size(ids, 1)))
    if segments := site.optional(1):
        total = total + g.op("Gather", weight(4), segments)
    lengths = g.reduce("Sum", site.input(7) if site.optional(7) else ids * 0, 1).astype(np.int32)
    site.replace(_normalise(site, total, weight(5), weight(6)), lengths, total)


def _normalise(
    site: Site,
    x: Value,
    scale: Value,
    shift: Value | None,
    *,
    is_rms: bool = False,
    axes: tuple[int, ...] = (-1,),
    epsilon: float = 1e-12,
) -> Value:
    g, epsilon = site.g, site.attr("epsilon", epsilon)
    if not is_rms and g.model.opset >= LAYER_NORM_OPSET:
        return g.op("LayerNormalization", x, scale, *filter(None, [shift]), epsilon=epsilon)
    wide = x.astype(np.float32)
    centred = wide if is_rms else wide - g.reduce("Mean", wide, *axes, keepdims=True)
    spread = g.op("Sqrt", g.reduce("Mean", centred * centred, *axes, keepdims=True) + epsilon)
    scaled = (centred / spread).astype(scale.dtype) * scale
    return scaled + shift if shift else scaled


def _require_unread(site: Site, *positions: int) -> None:
    if any(map(site.is_read, positions)):
        raise Declined("the graph reads its statistics, as only training does")


_BECAME = "became a plain norm, with what was joined to it"
_IN_ORT = (MICROSOFT,)
RULES = (
    Rule(
        ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
        skip_norm,
        _BECAME,
        domains=_IN_ORT,
        best_opset=LAYER_NORM_OPSET,
        eager=True,
    ),
    Rule(("LayerNormalization", "SimplifiedLayerNormalization"), plain_norm, "became its formula", eager=True),
    Rule(
        ("EmbedLayerNormalization", "QEmbedLayerNormalization"),
        embedding_norm,
        _BECAME,
        domains=_IN_ORT,
        best_opset=LAYER_NORM_OPSET,
    ),
)
