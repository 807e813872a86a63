"""The lines that are shown for a NonMaxSuppression, pasted and run."""

import numpy as np
import pytest
import yaml

from tests.graphs import parse, run
from tests.surgery.passes import edit, ints
from trt_pipeline.errors import InputError
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.support import find_unsupported

RTX = Backend(name="rtx", version="1.7.1.116")
BEST = "m = ReduceMax<axes=[2]>(scores) s = Transpose<perm=[0,2,1]>(m) label = ArgMax<axis=2>(scores)"
FORMS = {
    "every class": "s = Transpose<perm=[0,2,1]>(scores) picked = NonMaxSuppression(boxes, s, most, iou, low)",
    "centres": (
        "s = Transpose<perm=[0,2,1]>(scores) picked = NonMaxSuppression<center_point_box=1>(boxes, s, most, iou, low)"
    ),
    "best class": f"{BEST} picked = NonMaxSuppression(boxes, s, most, iou, low)",
    "class offsets": (
        f"""{BEST} f = Cast<to=1>(label) o = Mul(f, far) moved = Add(boxes, o)
        picked = NonMaxSuppression(moved, s, most, iou, low)"""
    ),
}


def detector(body):
    return parse(
        f"g (float[1,60,4] boxes, float[1,60,3] scores) => (float[?] kept) {{ {body} kept = GatherND(s, picked) }}",
        most=ints(20),
        iou=np.float32([0.3]),
        low=np.float32([0.45]),
        far=np.float32(16),
    )


@pytest.mark.parametrize("form", FORMS)
def test_the_pasted_lines_keep_the_same_detections(form):
    model = detector(FORMS[form])
    (refusal,) = find_unsupported(model, RTX)
    steps = yaml.safe_load(refusal.reason.partition("\n")[2])["surgery"]
    edited = edit(model, *steps, "dynamic_batch")
    assert not find_unsupported(edited.model, RTX)

    rng = np.random.default_rng(0)
    boxes = np.float32(rng.random((2, 60, 4)) + np.array([0, 0, 1, 1]))
    scores = rng.random((2, 60, 3), np.float32)
    outputs = edited.run(boxes=boxes, scores=scores)
    for image, (count,) in enumerate(outputs["num_detections"]):
        kept = run(model, boxes=boxes[[image]], scores=scores[[image]])["kept"]
        assert count > 1
        assert outputs["detection_scores"][image, :count].tolist() == sorted(kept, reverse=True)


def test_does_not_name_tensors_that_were_filtered_by_value():
    model = detector("""some = ReduceMax<axes=[0,2], keepdims=0>(scores) high = Greater(some, low)
        z = NonZero(high) rows = Squeeze(z) few = Gather<axis=1>(boxes, rows) t = Gather<axis=1>(scores, rows)
        s = Transpose<perm=[0,2,1]>(t) picked = NonMaxSuppression(few, s, most, iou, low)""")
    assert "- replace_nms" in find_unsupported(model, RTX)[-1].reason
    with pytest.raises(InputError, match=r"(?s)from before any filtering.*BOXES"):
        edit(model, "replace_nms")
