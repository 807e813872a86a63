"""The exporter's half of the comparison and ours, with numpy in the place of a framework."""

import numpy as np
import pytest

from tests.graphs import parse, run
from trt_pipeline.errors import CheckFailed
from trt_pipeline.export.comparison import compare_with_framework
from trt_pipeline.export.exporter.job import ExportError
from trt_pipeline.export.exporter.signature import Input, axis_sizes, cases, record, with_options
from trt_pipeline.records.comparison import Tolerance

SQUARE = "g (float[N,4] x) => (float[N,4] y) { y = Mul(x, x) }"


def compare(model, framework, folder, inputs=None):
    inputs = inputs or [Input("x", ("batch", 4))]
    result = record(inputs, axis_sizes(inputs, {"sizes": {}}), framework, folder)
    return compare_with_framework(model, result, folder, Tolerance(relative=1e-4))


def test_agreement_is_recorded_for_both_batches(tmp_path):
    comparisons = compare(parse(SQUARE), lambda feeds: {"y": feeds["x"] ** 2}, tmp_path)
    assert [comparison.output for comparison in comparisons] == ["y at batch 1", "y at batch 3"]


def test_graph_that_mixes_up_the_batch_fails(tmp_path):
    with pytest.raises(CheckFailed, match='"y" at batch 3: relative error'):
        compare(parse(SQUARE), lambda feeds: {"y": feeds["x"][::-1] ** 2}, tmp_path)


def test_graph_with_a_fixed_batch_fails(tmp_path):
    with pytest.raises(CheckFailed, match="runs the model at batch 3, but ONNX Runtime cannot"):
        compare(parse(SQUARE.replace("N", "1")), lambda feeds: {"y": feeds["x"] ** 2}, tmp_path)


def test_detections_of_one_score_may_swap_but_not_change(tmp_path):
    model = parse(
        """g (float[N,6,1,4] x) => (float[N,8,4] boxes, float[N,8] scores, float[N,8] classes, int32[N] count) {
            first = Slice(x, zeros, ones, axes)
            zero = Mul(first, nothing)
            flat = Squeeze(zero, last)
            tied = Add(flat, halves)
            boxes, scores, labels, count = tf.CombinedNonMaxSuppression<clip_boxes=0, pad_per_class=0>(
                x, tied, limit, limit, one, nothing)
            classes = Add(labels, one)
        }""",
        zeros=[0, 0],
        ones=[1, 1],
        axes=[1, 3],
        last=[3],
        halves=np.full((6, 1), 0.5, np.float32),
        limit=np.int32(8),
        one=np.float32(1),
        nothing=np.float32(0),
    )
    inputs = [Input("x", ("batch", 6, 1, 4))]

    def swapped(feeds, scale=1):
        outputs = run(model, **feeds)
        return {**outputs, "boxes": outputs["boxes"][:, [1, 0, *range(2, 8)]] * scale}

    assert [comparison.metrics["found"] for comparison in compare(model, swapped, tmp_path, inputs)] == [6, 18]
    with pytest.raises(CheckFailed, match="lost class 1"):
        compare(model, lambda feeds: swapped(feeds, 1.01), tmp_path, inputs)


def test_cases_vary_every_dynamic_axis_and_pad_masks():
    job = {"inputs": {"ids": {"values": [5, 9]}}, "sizes": {"length": [4, 7]}}
    inputs = with_options([Input(name, ("batch", "length"), "int64") for name in ("ids", "attention_mask")], job)
    batches = cases(inputs, axis_sizes(inputs, job))
    assert list(batches) == ["batch 1, length 4", "batch 3, length 7"]
    assert set(batches["batch 3, length 7"]["ids"].flat) == {5, 6, 7, 8, 9}
    assert batches["batch 3, length 7"]["attention_mask"].sum(1).tolist() == [7, 4, 1]


def test_unknown_names_are_refused():
    with pytest.raises(ExportError, match=r'no input "y". It has "x"'):
        with_options([Input("x", (1,))], {"inputs": {"y": {}}})
    with pytest.raises(ExportError, match=r'no dynamic axis "width". It has "batch"'):
        axis_sizes([Input("x", ("batch",))], {"sizes": {"width": [1, 2]}})
