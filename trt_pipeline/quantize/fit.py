"""Calibration as a whole, and its cache. None of it depends on the limit, so changing that does not repeat it."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trt_pipeline.cache import cached_stage
from trt_pipeline.graph.model import Model
from trt_pipeline.precision.judge import Goal
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.progress import track
from trt_pipeline.quantize.activations import Activation, fit_activation
from trt_pipeline.quantize.calibrate import calibrate
from trt_pipeline.quantize.grid import GRIDS
from trt_pipeline.quantize.layers import QdqSite
from trt_pipeline.quantize.sensitivity import measure_sensitivity
from trt_pipeline.quantize.weights import Weights, fit_weights
from trt_pipeline.quantize.write import Fitted
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array

_FILE = "calibration.npz"


@dataclass(frozen=True)
class Calibration:
    fitted: list[Fitted]
    #: The error that each site alone causes, by its name.
    errors: dict[str, float]
    cached: bool = False


class _Stored(Record):
    errors: dict[str, float]


def fit_sites(
    model: Model, sites: Sequence[QdqSite], options: PrecisionOptions, goal: Goal, multiplications: int
) -> Calibration:
    """A site whose tensor was empty on every sample is left out."""
    grid, fitted = GRIDS[options.type], []
    statistics = calibrate(model, sites, goal.batches, goal.threads)
    for site in track([site for site in sites if site.name in statistics], "rounding the weights"):
        observed = statistics.pop(site.name)
        activation = fit_activation(site, observed, grid, options)
        weights = tuple(fit_weights(layer, observed.of(layer), activation, grid) for layer in site.layers)
        fitted.append(Fitted(site, activation, weights))
    errors = measure_sensitivity(model, fitted, grid, goal, multiplications) if fitted else []
    return Calibration(fitted, {one.site.name: error for one, error in zip(fitted, errors, strict=True)})


def fit_sites_once(
    model: Model,
    sites: Sequence[QdqSite],
    options: PrecisionOptions,
    goal: Goal,
    multiplications: int,
    key: Mapping[str, object],
    *,
    force: bool = False,
) -> Calibration:
    """`fit_sites` through the cache. `key` stands for the graph and the batches."""

    def produce(folder: Path) -> _Stored:
        calibration = fit_sites(model, sites, options, goal, multiplications)
        np.savez(folder / _FILE, allow_pickle=False, **_as_arrays(calibration.fitted))
        return _Stored(errors=calibration.errors)

    settings = options.model_dump(include={"type", "method", "equalize"})
    layers = [[layer.name for layer in site.layers] for site in sites]
    key = {**key, "settings": settings, "layers": layers, "criteria": goal.criteria}
    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as name:
        result = cached_stage("calibration", key, _Stored, produce, Path(name), force=force)
        with np.load(Path(name) / _FILE) as arrays:
            kept = [site for site in sites if site.name in result.record.errors]
            fitted = [_from_arrays(arrays, index, site, options.type) for index, site in enumerate(kept)]
    return Calibration(fitted, result.record.errors, result.cached)


def _as_arrays(fitted: Sequence[Fitted]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for index, one in enumerate(fitted):
        arrays |= {f"{index}.{name}": values for name, values in vars(one.activation).items() if values is not None}
        for turn, weights in enumerate(one.weights):
            parts = vars(weights) | {"values": weights.values.view(np.uint8)}  # npz has no FP8
            arrays |= {f"{index}.{turn}.{name}": values for name, values in parts.items()}
    return arrays


def _from_arrays(arrays: Mapping[str, Array], index: int, site: QdqSite, type_name: str) -> Fitted:
    activation = Activation(arrays[f"{index}.scale"], arrays.get(f"{index}.factors"), arrays.get(f"{index}.shifts"))
    weights = []
    for turn in range(len(site.layers)):
        values, scales, correction = (arrays[f"{index}.{turn}.{name}"] for name in ("values", "scales", "correction"))
        weights.append(Weights(values.view(GRIDS[type_name].dtype), scales, correction))
    return Fitted(site, activation, tuple(weights))
