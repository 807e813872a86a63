"""Quantising every layer of a tiny graph, with no search."""

import numpy as np

from tests.graphs import assert_valid, parse, run
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.quantize.fit import fit_sites
from trt_pipeline.quantize.selection import find_candidates
from trt_pipeline.quantize.work import measure_work
from trt_pipeline.quantize.write import write_sites


def graph(shape, body, rank=None, **weights):
    """`body` computes `y` from `x`."""
    sizes, result = ",".join(map(str, shape)), ",".join("?" * (rank or len(shape)))
    model = parse(f"g (float[{sizes}] x) => (float[{result}] y) {{ {body} }}", 19, **weights)
    infer_shapes(model)
    return model


def fit(model, batches, **options):
    options = PrecisionOptions(**{"type": "int8", "min_share": 1} | options)
    feeds = [{"x": x} for x in batches]
    sites = find_candidates(model, options, (), measure_work(model, feeds[0], 1)).sites
    return fit_sites(model, sites, options, feeds, 1)


def quantised(model, batches, leave_out=(), **options):
    calibration = fit(model, batches, **options)
    result = write_sites(model, calibration, {one.site.name for one in calibration.fitted}.difference(leave_out))
    assert_valid(result)
    return result


def error(model, result, x):
    return relative_error(run(model, x=x)["y"], run(result, x=x)["y"])


def uneven(count):
    """Scales for channels, from 0.01 to 1."""
    return np.logspace(-2, 0, count, dtype=np.float32)
