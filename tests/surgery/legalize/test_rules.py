"""Each rule, against what ONNX Runtime computes for the original, and against the real builder."""

from functools import cache

import numpy as np
import pytest

from tests.graphs import run
from tests.surgery.legalize.cases import CASES
from tests.surgery.passes import build, edit
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.legalize.driver import RULES
from trt_pipeline.surgery.support import find_unsupported

RTX = Backend(name="rtx", version="1.7")


@cache
def legalized(name):
    return edit(CASES[name].model(), "legalize")


@pytest.mark.parametrize("name", CASES)
def test_the_result_equals_the_original_and_nothing_is_refused(name):
    original, feeds = CASES[name].model(), CASES[name].feeds()
    model = legalized(name).model
    assert find_unsupported(model, RTX) == []
    actual = run(model, **{tensor.name: feeds[tensor.name].astype(tensor.dtype) for tensor in model.graph.inputs})
    for output, expected in run(original, **feeds).items():
        assert actual[output].shape == expected.shape
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual[output], expected, rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_array_equal(actual[output], expected.astype(actual[output].dtype))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_real_builder_takes_the_result(name, tmp_path):
    shapes = {key: values.shape for key, values in CASES[name].feeds().items()}
    assert build(legalized(name).model, tmp_path, shapes).size_bytes


def test_every_rule_has_a_case():
    used = {rewrite.description for name in CASES for rewrite in legalized(name).record.rewrote}
    assert [name for name, rule in RULES.items() if rule.description not in used] == ["plain_scatter"]  # not for RTX
