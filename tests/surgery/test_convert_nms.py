import numpy as np
import pytest

from tests.graphs import ops, parse
from tests.surgery.passes import build, edit, ints, rtx
from trt_pipeline.errors import InputError
from trt_pipeline.surgery.support import find_unsupported


def plugin_graph(per_class=False, count=400, **attrs):
    attrs = {"score_threshold": 0.5, "iou_threshold": 0.5, "max_output_boxes": 30} | attrs
    written = ", ".join(f"{key}={value}" for key, value in attrs.items())
    return parse(f"""g (float[B,{count},{"3," * per_class}4] boxes, float[B,{count},3] scores)
        => (int32[B,1] n, float[B,30,4] b, float[B,30] s, int32[B,30] c) {{
        n, b, s, c = local.EfficientNMS_TRT<{written}>(boxes, scores) }}""")


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize(
    "attrs", [{}, {"class_agnostic": 1}, {"box_coding": 1, "score_activation": 1}, {"background_class": 0}], ids=str
)
def test_keeps_the_plugins_meaning(per_class, attrs):
    edited = edit(plugin_graph(per_class, **attrs), "convert_nms")
    assert "EfficientNMS_TRT" not in ops(edited.model)
    assert edited.record.detections.names == ("n", "b", "s", "c")
    rng = np.random.default_rng(0)
    # So few distinct boxes that the output never fills, and every candidate has to be seen.
    boxes = np.float32(rng.integers(1, 3, (2, 400, *[3] * per_class, 4)) + np.array([0, 0, 2, 2]))
    counts = edited.run(boxes=boxes, scores=np.float32(rng.permutation(2400).reshape(2, 400, 3) / 2400 + 0.45))["n"]
    assert ((counts > 0) & (counts < 30)).all()


def test_a_score_on_the_threshold_is_kept():
    outputs = edit(plugin_graph(count=1), "convert_nms").run(
        boxes=np.float32([[[0, 0, 1, 1]]]), scores=np.float32([[[0.5, 0.4, 0.4]]])
    )
    assert outputs["n"].tolist() == [[1]]


def test_builds_where_the_plugin_does_not(tmp_path):
    edited = edit(plugin_graph(), "convert_nms")
    assert not find_unsupported(edited.model, rtx())
    assert [spec.name for spec in build(edited.model, tmp_path).outputs] == ["n", "b", "s", "c"]


def test_shows_the_lines_for_the_standard_operator():
    model = parse("g (float[1,9,4] b, float[1,2,9] s) => (int64[?,3] y) { y = NonMaxSuppression(b, s, m) }", m=ints(5))
    with pytest.raises(InputError, match=r"- nms: \{boxes: b, scores: s"):
        edit(model, "convert_nms")
