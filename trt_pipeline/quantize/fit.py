"""Calibration as a whole, and its cache. None of it depends on the limit, so changing that does not repeat it."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from trt_pipeline.cache import cached_stage
from trt_pipeline.graph.model import Model
from trt_pipeline.precision.judge import PrecisionGoal
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.progress import track
from trt_pipeline.quantize.activations import Activation, fit_activation, fit_scale
from trt_pipeline.quantize.calibrate import calibrate
from trt_pipeline.quantize.grid import GRIDS
from trt_pipeline.quantize.layers import QdqSite
from trt_pipeline.quantize.placement import place
from trt_pipeline.quantize.weights import Weights, fit_weights
from trt_pipeline.quantize.write import Calibration, Fitted
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors

_FILE = "calibration.npz"


class _Stored(Record):
    #: The names of the sites that were fitted.
    sites: list[str]
    scales: dict[str, float]


def fit_sites(
    model: Model, sites: Sequence[QdqSite], options: PrecisionOptions, batches: Sequence[Tensors], threads: int | None
) -> Calibration:
    """A site whose tensor was empty on every sample is left out."""
    grid, placement = GRIDS[options.type], place(model, sites)
    statistics, carried = calibrate(model, sites, placement.carried, batches, threads)
    own = {name: fit_scale(halves, grid, options) for name, halves in carried.items()}
    fitted = []
    for site in track([site for site in sites if site.name in statistics], "rounding the weights"):
        observed = statistics.pop(site.name)
        activation = fit_activation(site, observed, grid, options)
        weights = tuple(fit_weights(layer, observed.of(layer), activation, grid) for layer in site.layers)
        fitted.append(Fitted(site, activation, weights))
        if site.is_bare:
            own[site.tensor] = activation.scale
    return Calibration(grid, fitted, placement, placement.share_scales(own))


def fit_sites_once(
    model: Model,
    sites: Sequence[QdqSite],
    options: PrecisionOptions,
    goal: PrecisionGoal,
    key: Mapping[str, object],
    *,
    force: bool = False,
) -> tuple[Calibration, bool]:
    """`fit_sites` through the cache, and whether it was there. `key` stands for all the arguments."""

    def produce(folder: Path) -> _Stored:
        calibration = fit_sites(model, sites, options, goal.batches, goal.threads)
        np.savez(folder / _FILE, allow_pickle=False, **_as_arrays(calibration.fitted))
        scales = {name: float(scale) for name, scale in calibration.scales.items()}
        return _Stored(sites=[one.site.name for one in calibration.fitted], scales=scales)

    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as name:
        result = cached_stage("calibration", key, _Stored, produce, Path(name), force=force)
        with np.load(Path(name) / _FILE) as arrays:
            by_name = {site.name: site for site in sites}
            fitted = [
                _from_arrays(arrays, n, by_name[site], options.type) for n, site in enumerate(result.record.sites)
            ]
    scales = {name: np.asarray(scale, np.float32) for name, scale in result.record.scales.items()}
    return Calibration(GRIDS[options.type], fitted, place(model, sites), scales), result.cached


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
