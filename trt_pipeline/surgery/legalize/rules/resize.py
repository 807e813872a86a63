"""A Resize is linear and works on one axis at a time, so each result is a weighted sum of a few values along it.

ONNX Runtime gives the weights when it resizes an identity matrix, so its filters are not written again here.
"""

from __future__ import annotations

import math

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Value
from trt_pipeline.oracle.constants import evaluate
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site, require_small


def rewrite(site: Site) -> None:
    g, x = site.g, site.input(0)
    rank, picks = site.rank(x), site.attr("mode", "nearest") == "nearest"
    if not picks and "float" not in np.dtype(x.dtype).name:
        raise Declined("it interpolates integers")
    targets = _targets(site)
    inside = np.ones([1] * rank, bool)
    for axis in sorted(targets, reverse=True):
        matrix = _matrix(site, axis, targets)
        inside = inside & matrix.any(axis=0).reshape([-1] + [1] * (rank - axis - 1))
        if picks:
            x = g.op("Gather", x, g.constant(matrix.argmax(axis=0), np.int64), axis=axis)
        else:
            taps, weights = _taps(matrix)
            weighted = g.op("Gather", x, g.constant(taps, np.int64), axis=axis) * np.expand_dims(
                weights, tuple(range(2, rank - axis + 1))
            )
            x = g.reduce("Sum", weighted, axis + 1)
    site.replace(x if inside.all() else g.where(g.constant(inside), x, site.attr("extrapolation_value", 0)))


def _taps(matrix: Array) -> tuple[Array, Array]:
    """`[new size, taps]`: what each result reads, and the weights.

    A weight of zero would turn an infinity into NaN, so a result with taps to spare shares its largest among them.
    """
    taps = np.argsort(-np.abs(matrix.T), axis=1, kind="stable")[:, : max(np.count_nonzero(matrix, axis=0).max(), 1)]
    taps = np.where(np.take_along_axis(matrix.T, taps, 1) == 0, taps[:, :1], taps)
    is_largest = taps == taps[:, :1]
    return taps, np.take_along_axis(matrix.T, taps, 1) / np.where(is_largest, is_largest.sum(1, keepdims=True), 1)


def _targets(site: Site) -> dict[int, tuple[float, float, float]]:
    """For each axis that changes: its size or scale, and where its crop starts and ends."""
    x = site.input(0)
    axes = [axis % site.rank(x) for axis in site.attr("axes") or range(site.rank(x))]
    cropped = site.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    crops = site.constant(1).reshape(2, -1).T.tolist() if cropped else [[0, 1]] * len(axes)
    wanted = site.facts[site.node.inputs[3]].items if site.optional(3) else site.constant(2).tolist()
    if wanted is None:
        wanted = site.constant(3).tolist()
    keeps_aspect = site.attr("keep_aspect_ratio_policy", "stretch") != "stretch"
    targets = {}
    for axis, target, (start, end) in zip(axes, wanted, crops, strict=True):
        if keeps_aspect or (start, end) != (0, 1) or target != (site.shape(x)[axis] if site.optional(3) else 1):
            if not isinstance(target, int | float):
                raise Declined(f"axis {axis} of its result has no fixed size")
            targets[axis] = (target, start, end)
    return targets


def _matrix(site: Site, axis: int, targets: dict[int, tuple[float, float, float]]) -> Array:
    """`[old size, new size]`, with no weights where the result is extrapolated."""
    x: Value = site.input(0)
    size = site.size(x, axis)
    # The scale that keeps an aspect ratio depends on the other axes, so then they are resized too.
    together = site.attr("keep_aspect_ratio_policy", "stretch") != "stretch"
    others = [other for other in targets if together and other != axis]
    shape = (size, size, *([site.size(x, other) for other in others] or [1]))
    require_small(math.prod(shape), "the probe of its filter")
    impulses = np.eye(size, dtype=np.float32).reshape(size, size, *[1] * (len(shape) - 2))
    wanted, starts, ends = zip(targets[axis], *([targets[other] for other in others] or [(1, 0, 1)]), strict=True)
    given: dict[str, Array] = {
        "x": np.ascontiguousarray(np.broadcast_to(impulses, shape))[None],
        "roi": np.array([0, 0, *starts, 1, 1, *ends], np.float32),
        "scales": np.array([1, 1, *wanted], np.float32),
        "sizes": np.array(wanted if together else [1, size, *wanted], np.int64),
    }
    attrs = {key: value for key, value in site.node.attrs.items() if key not in ("axes", "extrapolation_value")}
    attrs |= {"axes": list(range(2, len(shape) + 1))} if together else {}
    names = ["x", "" if together else "roi", *(["", "sizes"] if site.optional(3) else ["scales"])]
    result = gs.Variable("y", np.float32)
    probe = gs.Node("Resize", "probe", attrs, [gs.Variable(name) for name in names], [result])
    if (response := evaluate([probe], given, [result], site.g.model).get("y")) is None:
        raise Declined("ONNX Runtime cannot compute its filter")
    return response.reshape(size, response.shape[2], -1)[..., 0]


RULE = Rule(("Resize",), rewrite, "became lookups and a weighted sum along each axis")
