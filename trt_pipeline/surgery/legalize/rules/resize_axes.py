"""Sizes for some axes become sizes for all."""

from __future__ import annotations

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import cut
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, x, attrs = site.g, site.input(0), dict(site.node.attrs)
    axes = [axis % site.rank(x) for axis in attrs.pop("axes", ())]
    cropped = attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if not axes or not site.optional(3) or cropped or attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Declined
    given = {axis: cut(site.input(3), 0, position, position + 1) for position, axis in enumerate(axes)}
    sizes = g.dims([given.get(axis) or g.size(x, axis) for axis in range(site.rank(x))])
    site.replace(*g.node("Resize", [x, None, None, sizes], [x.dtype], **attrs))


RULE = Rule(("Resize",), rewrite, "got a size for every axis")
