"""Quantising every layer of a tiny graph, with no search."""

import numpy as np

from tests.graphs import assert_valid, parse, run
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.quantize.activations import fit_activation
from trt_pipeline.quantize.calibrate import calibrate
from trt_pipeline.quantize.grid import GRIDS
from trt_pipeline.quantize.selection import find_candidates
from trt_pipeline.quantize.weights import fit_weights
from trt_pipeline.quantize.write import Fitted, write_sites


def graph(shape, body, rank=None, **weights):
    """`body` computes `y` from `x`."""
    sizes, result = ",".join(map(str, shape)), ",".join("?" * (rank or len(shape)))
    model = parse(f"g (float[{sizes}] x) => (float[{result}] y) {{ {body} }}", 19, **weights)
    infer_shapes(model)
    return model


def fit(model, batches, **options):
    options = PrecisionOptions(**{"type": "int8"} | options)
    grid, sites = GRIDS[options.type], find_candidates(model, options, ()).sites
    statistics = calibrate(model, sites, [{"x": x} for x in batches], 1)
    fitted = []
    for site in sites:
        observed = statistics[site.name]
        activation = fit_activation(site, observed, grid, options)
        weights = tuple(fit_weights(layer, observed.of(layer), activation, grid) for layer in site.layers)
        fitted.append(Fitted(site, activation, weights))
    return fitted


def quantised(model, batches, scale_outputs=False, **options):
    grid = GRIDS[options.get("type", "int8")]
    result = write_sites(model, fit(model, batches, **options), grid, scale_outputs=scale_outputs)
    assert_valid(result)
    return result


def error(model, result, x):
    return relative_error(run(model, x=x)["y"], run(result, x=x)["y"])


def uneven(count):
    """Scales for channels, from 0.01 to 1."""
    return np.logspace(-2, 0, count, dtype=np.float32)
