"""The IPluginV3 layer, from creation through serialisation to enqueue, over the kernels on the CPU."""

import numpy as np
import pytest

from tests.kernels.cases import F16, Case, attention, find
from tests.kernels.harness import MEMORY, Fault
from tests.plugin_library.nodes import headers_or_skip

pytestmark = pytest.mark.kernels


@pytest.fixture(scope="module")
def plugins(workshop):
    return workshop.plugins(MEMORY, headers_or_skip(None).folder)


@pytest.mark.parametrize(
    "name",
    [
        "FusedLayerNorm-float16-2x3x5x7-axis-1",
        "FusedLayerNorm-float32-7x40-no-bias",
        "FusedLayerNorm-float32-3x50-rms-with-bias",
        "FusedAttention-float16-20x40x8-wide-values",
        "FusedAttention-float32-20x150x16-causal",
        "FusedAttention-float16-5x70x8-bias-2x1x1x70",
        "BatchedNms-float32-capped-1",
        "BatchedNms-float32-per-class-boxes-1",
        "BatchedNms-float32-1100-of-1030",
        "BatchedNms-float32-rotated",
        "BatchedNms-float16-anchors-and-masks",
        "BatchedNms-float16-distances",
        "BatchedNms-float32-distances-ragged",
    ],
)
def test_a_deserialised_plugin_matches_its_expansion(plugins, name):
    find(name).check(plugins)


def test_nms_shares_boxes_that_have_a_class_axis_of_one(plugins):
    shared = find("BatchedNms-float32-multi-label")
    boxes, scores = shared.inputs
    Case(shared.op, "", [boxes[:, :, None], scores], shared.changes).check(plugins)


def test_shapes_known_only_at_run_time_are_checked_then(plugins):
    case = attention(F16, 2, 3, 8, bias=np.zeros((1, 1, 2, 2)))
    with pytest.raises(Fault, match=r"bias \[1,1,2,2\] does not broadcast to the scores \[1,1,2,3\]\nenqueue failed"):
        case.run(plugins, [case.inputs[0]])
