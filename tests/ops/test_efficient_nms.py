"""The expansion follows the plugin's own rules, which are not our contract's."""

import numpy as np
import pytest

from tests.graphs import assert_valid, ops, parse, run
from trt_pipeline.ops import expand_plugins

BOXES = np.array([[[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]], np.float32)  # the first two have IoU 0.5


def detect(boxes, scores, **attrs):
    attrs = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_output_boxes": 5} | attrs
    model = parse(f"""g (float{list(boxes.shape)} b, float{list(np.shape(scores))} s)
        => (int32[1,1] n, float[1,5,4] boxes, float[1,5] scores, int32[1,5] classes) {{
        n, boxes, scores, classes = EfficientNMS_TRT<{", ".join(f"{k}={v}" for k, v in attrs.items())}>(b, s) }}""")
    assert expand_plugins(model) == 1
    assert "EfficientNMS_TRT" not in ops(model)
    assert_valid(model)
    outputs = run(model, b=boxes, s=np.array(scores, np.float32))
    return {name: outputs[name][0, : outputs["n"].item()].tolist() for name in ("boxes", "scores", "classes")}


def test_thresholds_are_inclusive():
    assert detect(BOXES, [[[0.75], [0.5], [0.25]]])["scores"] == [0.75, 0.25]


def test_every_class_is_offered_except_the_background():
    scores = [[[0.9, 0.8, 0.7], [0, 0, 0], [0, 0, 0]]]
    assert detect(BOXES, scores)["classes"] == [0, 1, 2]
    assert detect(BOXES, scores, background_class=1)["classes"] == [0, 2]
    assert detect(BOXES, scores, class_agnostic=1)["classes"] == [0]


def test_centre_coding_and_score_activation():
    found = detect(np.array([[[4, 6, 2, 4]]], np.float32), [[[0.0]]], box_coding=1, score_activation=1)
    assert found["boxes"] == [[3, 4, 5, 8]]
    assert found["scores"] == pytest.approx([0.5])


def test_a_box_for_each_class():
    assert detect(BOXES[:, None], [[[0.1, 0.5, 0.75]]])["boxes"] == [[5, 5, 6, 6], [0, 0, 2, 1]]
