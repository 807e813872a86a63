"""Each rule, against what ONNX Runtime computes for the original, and against the real builder."""

from functools import cache

import numpy as np
import pytest

from tests.graphs import run
from tests.surgery.legalize.cases import CASES, CLASSIC, case
from tests.surgery.passes import build, edit
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.legalize.driver import RULES
from trt_pipeline.surgery.registry import Step
from trt_pipeline.surgery.support import find_unsupported

RTX = Backend(name="rtx", version="1.7")
JETSON = Backend(name="tensorrt", version="10.3")


@cache
def legalized(name):
    return edit(CASES[name].model(), "legalize")


@cache
def for_classic(name):
    model = CLASSIC[name].model()
    return model, run_passes(model, [Step.of("legalize")], Context(JETSON)).records[0]


def assert_equal_results(original, model, feeds):
    actual = run(model, **{tensor.name: feeds[tensor.name].astype(tensor.dtype) for tensor in model.graph.inputs})
    for output, expected in run(original, **feeds).items():
        assert actual[output].shape == expected.shape
        if expected.dtype.kind == "f":
            tolerance = max(1e-5, np.finfo(expected.dtype).eps)
            np.testing.assert_allclose(actual[output], expected, rtol=tolerance, atol=1e-5)
        else:
            np.testing.assert_array_equal(actual[output], expected.astype(actual[output].dtype))


@pytest.mark.parametrize("name", CASES)
def test_the_result_equals_the_original_and_nothing_is_refused(name):
    assert find_unsupported(legalized(name).model, RTX) == []
    assert_equal_results(CASES[name].model(), legalized(name).model, CASES[name].feeds())


@pytest.mark.parametrize("name", CLASSIC)
def test_what_classic_tensorrt_lacks_is_found_and_cured(name):
    assert [refusal.cure for refusal in find_unsupported(CLASSIC[name].model(), JETSON)] == ["legalize"]
    model, _ = for_classic(name)
    assert find_unsupported(model, JETSON) == []
    assert_equal_results(CLASSIC[name].model(), model, CLASSIC[name].feeds())


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("name", ["scatter of rows", "scatter nd add", "scatter add", "scatter mul"])
def test_an_update_that_is_not_finite_reaches_only_its_destination(name, value):
    feeds = CASES[name].feeds()
    feeds["u"].flat[[0, -1]] = value, -value
    assert_equal_results(CASES[name].model(), legalized(name).model, feeds)


@pytest.mark.parametrize("name", ["antialias", "symmetric", "crop", "roi align", "col2im", "dilated mean 0", "deform"])
def test_an_infinite_pixel_spoils_no_more_than_in_the_original(name):
    feeds = CASES[name].feeds()
    feeds["x"].reshape(len(feeds["x"]), -1)[:, -1] = np.inf
    expected, actual = run(CASES[name].model(), **feeds)["y"], run(legalized(name).model, **feeds)["y"]
    finite = np.isfinite(expected)
    np.testing.assert_allclose(actual[finite], expected[finite], rtol=1e-5, atol=1e-5)


def test_a_dft_never_reads_what_its_length_cuts_off():
    short = case("float[N,6,1] x", "y = DFT(x, n)", n=np.int64(4))
    feeds = short.feeds()
    feeds["x"][:, 5] = np.inf
    assert_equal_results(short.model(), edit(short.model(), "legalize").model, feeds)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_real_builder_takes_the_result(name, tmp_path):
    shapes = {key: values.shape for key, values in CASES[name].feeds().items()}
    assert build(legalized(name).model, tmp_path, shapes).size_bytes


def test_every_rule_has_a_case():
    used = {rewrite.description for name in CASES for rewrite in legalized(name).record.rewrote}
    used |= {rewrite.description for name in CLASSIC for rewrite in for_classic(name)[1].rewrote}
    unused = {name for name, rule in RULES.items() if rule.description not in used}
    # The first is not for RTX, and test_foreign.py has the others.
    assert unused == {"plain_scatter", "linear_models", "sliced_sort", "stored_operands"}
