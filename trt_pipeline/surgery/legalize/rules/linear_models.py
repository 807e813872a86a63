"""The linear operators of `ai.onnx.ml`, which scikit-learn's pipelines are made of."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.contrib import ML
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site


def _scaler(site: Site) -> None:
    site.replace((site.input(0).astype(np.float32) - site.attr("offset", 0)) * site.attr("scale", 1))


def _normalizer(site: Site) -> None:
    g, x = site.g, site.input(0).astype(np.float32)
    norm = g.reduce({"MAX": "Max", "L1": "L1", "L2": "L2"}[site.attr("norm", "MAX")], x, -1, keepdims=True)
    site.replace(x / g.where(norm.equals(0), g.like(1, x), norm))


def _binarizer(site: Site) -> None:
    site.replace((site.input(0) > site.attr("threshold", 0)).astype(site.input(0).dtype))


def _imputer(site: Site) -> None:
    g, x = site.g, site.input(0)
    is_float = "imputed_value_floats" in site.node.attrs
    missing = site.attr("replaced_value_float" if is_float else "replaced_value_int64", 0)
    is_missing = g.op("IsNaN", x, dtype=np.bool_) if np.isnan(missing) else x.equals(missing)
    site.replace(g.where(is_missing, g.like(site.attr(f"imputed_value_{'floats' if is_float else 'int64s'}"), x), x))


def _feature_extractor(site: Site) -> None:
    g, x = site.g, site.input(0)
    picked = g.op("Gather", x, g.reshape(site.input(1), [-1]), axis=-1)
    site.replace(g.unsqueeze(picked, 0) if site.rank(x) == 1 else picked)


def _regressor(site: Site) -> None:
    scores = _scores(site, site.attr("targets", 1))
    site.replace(scores if site.attr("targets", 1) == 1 else _transformed(site, scores))


def _classifier(site: Site) -> None:
    g, rows, labels = site.g, len(site.attr("intercepts")), site.attr("classlabels_ints")
    if site.is_read(0) and labels is None:
        raise Declined("its labels are strings. Keep only its scores, with prune")
    scores = _scores(site, rows)
    if rows == 1:  # two classes, of which it scores the second
        second = _transformed(site, scores) if site.attr("post_transform") == "LOGISTIC" else scores
        best, given = g.squeeze(scores > 0, 1).astype(np.int64), g.concat([1 - second, second], 1)
    else:
        best, given = g.op("ArgMax", scores, dtype=np.int64, axis=1, keepdims=0), _transformed(site, scores)
    site.replace(g.op("Gather", g.ints(labels), best) if labels else None, given)


def _scores(site: Site, rows: int) -> Value:
    weights = np.reshape(site.attr("coefficients"), (rows, -1)).T
    x = site.input(0).astype(np.float32)
    product = (x if site.rank(x) == 2 else site.g.unsqueeze(x, 0)) @ weights
    return product + site.g.like(site.attr("intercepts", 0), product)


def _transformed(site: Site, scores: Value) -> Value:
    match site.attr("post_transform", "NONE"):
        case "NONE":
            return scores
        case "LOGISTIC":
            return site.g.op("Sigmoid", scores)
        case "SOFTMAX":
            return site.g.op("Softmax", scores, axis=1)
        case other:
            raise Declined(f"its post_transform is {other}")


_REWRITES: dict[str, Callable[[Site], None]] = {
    "ArrayFeatureExtractor": _feature_extractor,
    "Binarizer": _binarizer,
    "Imputer": _imputer,
    "LinearClassifier": _classifier,
    "LinearRegressor": _regressor,
    "Normalizer": _normalizer,
    "Scaler": _scaler,
}
RULE = Rule(tuple(_REWRITES), lambda site: _REWRITES[site.node.op](site), "became plain arithmetic", domains=(ML,))
