"""Masks, keypoints and angles through `yolo_split` and `nms`."""

import numpy as np
import pytest

from tests.graphs import parse, run
from tests.surgery.passes import build, edit
from tests.surgery.test_nms import METHODS
from tests.surgery.yolo_models import images, v5, v8
from trt_pipeline.errors import InputError
from trt_pipeline.graph.io import load_model
from trt_pipeline.oracle.nms import probiou

NAMES = {0: "a", 1: "b", 2: "c"}
SMALL = {"max_candidates": 40, "max_detections": 35}
LIMITS = {"masks": 1e-3, "keypoints": 0.05, "angles": 1e-3}
HEADS = {
    "v8 masks": (lambda: v8(extras=5, masks=5, task="segment"), "masks", (8, 12)),
    "v5 masks": (lambda: v5(masks=5, names=NAMES), "masks", (8, 12)),
    "keypoints": (lambda: v8(extras=8, task="pose", kpt_shape=[4, 2]), "keypoints", (4, 2)),
    "angles": (lambda: v8(extras=1, task="obb"), "angles", ()),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("head", HEADS)
def test_extras_follow_their_boxes(head, method):
    make, kind, shape = HEADS[head]
    options = SMALL | {"method": method, "multi_label": method == "onnx", "max_per_class": 5}
    edited = edit(make(), "yolo_split", {"nms": options})
    outputs = edited.run(images=images())
    assert list(outputs)[4:] == [f"detection_{kind}"]
    assert edited.record.detections.extras == {kind: f"detection_{kind}"}
    assert outputs[f"detection_{kind}"].shape == (2, 35, *shape)
    assert outputs[f"detection_{kind}"].any()
    if kind != "angles":
        assert edited.record.details["logits"]
        assert "head" not in edited.model.tensors()


@pytest.mark.parametrize("head", HEADS)
def test_flat_outputs(head):
    make, kind, shape = HEADS[head]
    outputs = edit(make(), "yolo_split", {"nms": SMALL | {"outputs": "flat"}}).run(images=images())
    assert outputs[kind].shape == (len(outputs["scores"]), *shape)


@pytest.mark.parametrize("head", HEADS)
def test_a_plan_builds(head, tmp_path):
    make, kind, shape = HEADS[head]
    engine = build(edit(make(), "yolo_split", {"nms": SMALL}).model, tmp_path)
    assert (engine.outputs[-1].name, engine.outputs[-1].shape) == (f"detection_{kind}", (-1, 35, *shape))


def test_masks_at_any_input_size_and_with_no_metadata():
    edited = edit(v5("H,W", masks=5), "yolo_split", {"nms": SMALL})
    assert edited.run(images=images(1, 64, 16))["detection_masks"].shape == (1, 35, 16, 4)


def test_a_feature_map_beside_a_plain_head_is_not_taken_for_prototypes():
    edited = edit(v8(classes=9, masks=5), "yolo_split")
    assert (edited.model.tensor("scores").shape[2], edited.model.graph.outputs[-1].name) == (9, "protos")


def named(boxes, scores, options, **extras):
    """`nms` alone, on tensors that the recipe names."""
    feeds = {name: np.array(values, np.float32)[None] for name, values in {"b": boxes, "s": scores, **extras}.items()}
    inputs = ", ".join(f"float{list(values.shape)} {name}" for name, values in feeds.items())
    model = parse(
        f"g ({inputs}) => (float[1,N,4] boxes, float[1,N,C] scores) {{ boxes = Identity(b) scores = Identity(s) }}"
    )
    outputs = edit(model, {"nms": options | {name: name for name in extras}}).run(**feeds)
    return {name: values[0, : outputs["num_detections"].item()] for name, values in outputs.items()}


def test_a_mask_is_cropped_to_the_pixels_whose_corner_is_in_the_box():
    prototypes = np.stack([np.ones((3, 4)), np.arange(12).reshape(3, 4)])
    found = named(
        [[1, 2, 6, 4.5]], [[0.9]], {"mask_stride": 2}, mask_coefficients=[[-6, 1]], mask_prototypes=prototypes
    )
    assert found["detection_masks"].tolist() == [[[0, 0, 0, 0], [0, -1, 0, 0], [0, 3, 4, 0]]]


@pytest.mark.parametrize("method", METHODS)
def test_a_rotated_box_suppresses_though_it_is_suppressed_itself(method):
    chain = [[left, 0, left + 10, 10] for left in (0, 3, 6)]  # only neighbours overlap by more than 0.45
    found = named(chain, [[0.9], [0.8], [0.7]], {"method": method}, angles=[0, 0, 0])
    assert found["detection_boxes"].tolist() == chain[:1]


@pytest.mark.parametrize(("angle", "count"), [(np.pi / 2, 2), (np.pi, 1), (0.05, 1)])
def test_angles_decide_whether_boxes_overlap(angle, count):
    assert len(named([[0, 0, 20, 2]] * 2, [[0.9], [0.8]], {}, angles=[0, angle])["detection_angles"]) == count


def test_probiou_of_squares_has_a_closed_form():
    # Gaussians of variance 12 whose means are 6 apart are at a Bhattacharyya distance of 36 / (8 * 12).
    first, second = np.array([[0.0, 0, 12, 12]]), np.array([[6.0, 0, 18, 12]])
    expected = 1 - np.sqrt(1 - np.exp(-0.375))
    assert probiou(first, np.array([0.3]), second, np.array([-1.0])).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"angles": [0, 0]}, r"angles need a tensor \[B,N\], with a row for each box"),
        ({"keypoints": [[0, 0]]}, r"keypoints need a tensor \[B,N,P,D\]"),
        ({"mask_coefficients": [[1]]}, "masks need prototypes"),
        ({"mask_coefficients": np.ones((1, 8)), "mask_prototypes": np.ones((8, 8, 8))}, "Set mask_stride"),
    ],
)
def test_extras_that_do_not_fit(extras, message):
    with pytest.raises(InputError, match=message):
        named([[0, 0, 1, 1]], [[0.9]], {}, **extras)


@pytest.mark.parametrize("method", ["portable", *(pytest.param(name, marks=pytest.mark.slow) for name in METHODS[1:])])
@pytest.mark.parametrize(("name", "kind"), [("seg", "masks"), ("pose", "keypoints"), ("obb", "angles")])
def test_real_heads_give_ultralytics_results(test_data, name, kind, method):
    folder = test_data / "heads"
    expected, pixels = np.load(folder / f"yolo11n-{name}.expected.npz"), np.load(folder / "pixels.npz")["images"]
    model = edit(load_model(folder / f"yolo11n-{name}.onnx"), "yolo_split", {"nms": {"method": method}}).model
    for number, image in enumerate(pixels):
        outputs = run(model, images=image[None].astype(np.float32) / 255)
        count = outputs["num_detections"].item()
        assert count == len(expected[f"scores{number}"])
        if not count:
            continue
        # PyTorch and ONNX Runtime order two scores differently where they are 1e-5 apart. No other rows may move.
        gaps = np.abs(expected[f"boxes{number}"][:, None] - outputs["detection_boxes"][0, :count]).max(axis=2)
        order = gaps.argmin(axis=1)
        assert sorted(order) == list(range(count))
        np.testing.assert_allclose(expected[f"scores{number}"][order], expected[f"scores{number}"], rtol=0, atol=1e-5)
        for column, limit in {"boxes": 0.05, "scores": 1e-4, "classes": 0, kind: LIMITS[kind]}.items():
            ours, theirs = outputs[f"detection_{column}"][0, order], expected[f"{column}{number}"]
            if column == "masks":
                assert ((ours > 0) != theirs).mean() <= limit
            else:
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit)
