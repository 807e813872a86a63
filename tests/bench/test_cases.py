import numpy as np
import pytest

from trt_pipeline import open_bundle
from trt_pipeline.bench.cases import Workload, plan_workloads, real_inputs
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.errors import InputError
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.shapes import ShapeRange

PROFILE = {
    "ids": ShapeRange(min=(1, 8), opt=(3, 64), max=(12, 128)),
    "table": ShapeRange(min=(3,), opt=(3,), max=(3,)),
    "scale": ShapeRange(min=(), opt=(), max=()),
}


def plan(**options):
    return plan_workloads([PROFILE], {"ids": 0}, BenchOptions(**options))


def test_only_inputs_with_the_batch_axis_follow_the_batch():
    assert [workload.shapes for workload in plan()] == [
        {"ids": (size, 64), "table": (3,), "scale": ()} for size in (1, 3, 12)
    ]


def test_a_latency_budget_adds_powers_of_two():
    assert [workload.batch for workload in plan(latency_budget_ms=5)] == [1, 2, 3, 4, 8, 12]


def test_further_shapes_are_filled_in_and_timed_once():
    first, second = plan(batch_sizes=3, shapes=[{"ids": [3, 64]}, {"ids": [2, 128]}])
    assert (first.name, second.name) == ("profile0-batch3", "profile0-shapes1")
    assert second.shapes == {"ids": (2, 128), "table": (3,), "scale": ()}


@pytest.mark.parametrize(("shapes", "message"), [({"id": [1, 8]}, 'Did you mean "ids"'), ({"ids": [1, 200]}, "not")])
def test_wrong_shapes_point_at_their_key(shapes, message):
    with pytest.raises(InputError, match=message) as error:
        plan(shapes=shapes)
    assert error.value.key == ("bench", "shapes", 0)


def test_inputs_are_the_golden_samples_cut_or_repeated(built_bundle):
    bundle = open_bundle(built_bundle)
    golden = {case.name: read_case(bundle, case)[0]["x"] for case in bundle.manifest.golden}
    repeated = real_inputs(bundle, Workload("", 0, {"x": (3, 4, 8)}, 3))["x"]
    np.testing.assert_array_equal(repeated, golden["profile0-opt"][[0, 1, 0]])
    cut = real_inputs(bundle, Workload("", 1, {"x": (5, 20, 8)}, 5))["x"]
    np.testing.assert_array_equal(cut, golden["profile1-max"][:5, :20])
