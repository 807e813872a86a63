import numpy as np
import pytest

from tests.graphs import parse
from tests.precision.lowering import X, lower, normal
from trt_pipeline.errors import CheckFailed
from trt_pipeline.precision import judge
from trt_pipeline.precision.lower import PrecisionGoal, lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.records.comparison import Criteria, Tolerance

DEPTH = 12


def deep(cancelling=()):
    """Rotations. After those in `cancelling` an offset is added and taken away, within FP16's range."""
    body = ""
    for i in range(DEPTH):
        body += f"[layer{i}] a{i} = MatMul(t{i}, w{i}) "
        lossy = f"[up{i}] b{i} = Add(a{i}, offset)  [down{i}] t{i + 1} = Sub(b{i}, offset) "
        body += lossy if i in cancelling else f"t{i + 1} = Neg(a{i}) "
    weights = {f"w{i}": np.linalg.qr(normal(32, 32, seed=i))[0] for i in range(DEPTH)}
    return parse(f"g (float[4,32] t0) => (float[4,32] t{DEPTH}) {{ {body} }}", offset=np.float32(3000), **weights)


def test_promotes_exactly_the_culprits_even_when_one_hides_the_other():
    result = lower(deep(cancelling=(2, 9)), {"t0": X}, max_promoted=0.5)
    assert result.record.promoted == ["up2", "down2", "up9", "down9"]
    assert result.error(t0=normal(4, 32, seed=1)) < 2e-3


def test_the_result_holds_on_every_batch(monkeypatch):
    monkeypatch.setattr(judge, "_CACHE_BYTES", 0)
    result = lower(deep(cancelling=(5,)), {"t0": X * 1000}, {"t0": X}, max_promoted=0.5)
    assert result.record.promoted == ["up5", "down5"]


def test_error_that_is_spread_thin_is_met_within_the_budget():
    tolerance = 0.85 * lower(deep(), {"t0": X}).error(t0=X)
    result = lower(deep(), {"t0": X}, tolerance=tolerance, max_promoted=0.5)
    assert result.error(t0=X) <= tolerance
    assert 0.5 <= result.record.weight_coverage < 1


@pytest.mark.parametrize("tolerance", [Tolerance(absolute=0.02), Tolerance(cosine=0.9999), Tolerance(top_k=3)])
def test_every_metric_guides_the_search(tolerance):
    goal = PrecisionGoal([{"t0": X}], Criteria(default=tolerance), threads=1)
    assert lower_precision(deep(cancelling=(7,)), PrecisionOptions(), goal)[1].promoted == ["up7", "down7"]


@pytest.mark.parametrize("budget", [0.5, 1])
def test_fails_rather_than_promote_everything(budget):
    with pytest.raises(CheckFailed, match='first bad tensor is "a0", from the MatMul node "layer0"'):
        lower(deep(), {"t0": X}, tolerance=1e-6, max_promoted=budget)


def test_without_a_search_the_cancellation_is_named():
    with pytest.raises(CheckFailed, match='first bad tensor is "t5", from the Sub node "down4"'):
        lower(deep(cancelling=(4,)), {"t0": X})
