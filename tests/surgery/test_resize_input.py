import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import zoom

from tests.command import as_json
from tests.graphs import parse, run
from tests.surgery.passes import Edited, build
from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.io import load_model
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.sample_set import open_samples
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.placement import Placement
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.detection.frame_coordinates import FrameCoordinates
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.registry import Step

CONFIGS = Path(__file__).parents[2] / "configs"
PLAIN = "g (float[N,3,12,12] x) => (float[N,3,12,12] y) { y = Identity(x) }"


def resized(graph=PLAIN, images=None, before=(), after=(), **options):
    model = parse(graph)
    steps = [*before, Step.of("resize_input", **options), *after]
    edited = model.copy()
    return Edited(model, edited, steps, run_passes(edited, steps, Context(samples=SampleOptions(**images or {}))))


def frames(height, width):
    return np.random.default_rng(0).integers(0, 256, (2, height, width, 3), np.uint8)


def bilinear(x, height, width):
    """By pixel centres and with no antialiasing, as OpenCV does it."""
    factors = (1, height / x.shape[1], width / x.shape[2], 1)
    return zoom(x.astype(float), factors, order=1, mode="nearest", grid_mode=True)


@pytest.mark.parametrize("frame", [(18, 36), (17, 34), (4, 8), (6, 12)])
def test_letterboxes_and_normalises_bgr_frames(frame):
    edited = resized(images={"mean": [0, 0.1, 0.2], "std": 0.5}, frame=frame, channel_order="bgr")
    assert edited.signature[0] == f"x uint8 [-1,{frame[0]},{frame[1]},3]"
    x = frames(*frame)
    pixels = np.pad(bilinear(x, 6, 12)[..., ::-1], [(0, 0), (3, 3), (0, 0), (0, 0)], constant_values=114)
    expected = ((pixels / 255 - [0, 0.1, 0.2]) / 0.5).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(edited.run(x=x)["y"], expected, atol=1e-5)


def test_crops_and_stretches():
    x = frames(20, 30)
    y = resized(images={"resize": "crop", "crop_fraction": 0.75, "scale": 1}, frame=(20, 30)).run(x=x)["y"]
    np.testing.assert_allclose(y.transpose(0, 2, 3, 1), bilinear(x, 16, 24)[:, 2:14, 6:18], atol=1e-3)
    grey = PLAIN.replace("N,3,12,12", "N,H,W,1")
    y = resized(grey, {"resize": "stretch", "scale": 1}, frame=(20, 30), size=(7, 9)).run(x=x)["y"]
    np.testing.assert_allclose(y[..., 0], bilinear(x, 7, 9) @ [0.299, 0.587, 0.114], atol=1e-3)


def test_takes_a_model_that_does_not_declare_its_channels():
    x, graph = frames(20, 30), PLAIN.replace("N,3,12,12", "N,?,?,?")
    y = resized(graph, {"resize": "stretch", "scale": 1}, frame=(20, 30), size=(7, 9)).run(x=x)["y"]
    np.testing.assert_allclose(y.transpose(0, 2, 3, 1), bilinear(x, 7, 9), atol=1e-3)


@pytest.mark.parametrize("options", [{"mean": "imagenet"}, {"mean": "imagenet", "dtype": "uint8", "layout": "nhwc"}])
def test_follows_normalize_input(options, tmp_path):
    edited = resized(before=[Step.of("normalize_input", **options)], frame=(24, 24))
    y = edited.run(x=np.full((1, 24, 24, 3), 255, np.uint8))["y"]
    assert y[0, :, 5, 5] == pytest.approx([0.515, 0.544, 0.594])
    assert str(build(edited.model, tmp_path).inputs[0]) == "x uint8 [-1,24,24,3]"


def test_samples_of_any_size_become_frames(tmp_path):
    Image.new("RGB", (5, 5), "red").save(tmp_path / "red.png")
    np.savez(tmp_path / "blue.npz", x=np.full((1, 3, 7, 7), [[[255]], [[0]], [[0]]], np.uint8))
    edited = resized(images={"mean": 0.5}, frame=(18, 36), channel_order="bgr")
    for given, colour in (
        ({"images": tmp_path}, [0.5, -0.5, -0.5]),
        ({"npz": tmp_path / "blue.npz"}, [-0.5, -0.5, 0.5]),
    ):
        samples = open_samples(SampleOptions(mean=0.5, **given), edited.model, edited.surgery.signature)
        assert edited.run(**samples.batch({"x": (1, 18, 36, 3)}, 0))["y"][0, :, 6, 6] == pytest.approx(colour)
    source = open_samples(SampleOptions(images=tmp_path), edited.model, edited.surgery.signature).sources[0]
    # Nothing maps this model's outputs into the frame, so the way back starts from its own input.
    assert source.read([0], {"x": (1, 18, 36, 3)}).samples[0].placement == Placement((5, 5), (6, 6), (3, 3), (12, 12))


@pytest.mark.parametrize(
    ("changes", "given", "expected"),
    [
        ({}, [1, 2, 6, 7], [3, 0, 18, 12]),
        ({"y_first": True}, [2, 1, 7, 6], [0, 3, 12, 18]),
        ({"normalised": ("boxes",)}, np.divide([1, 2, 6, 7], 12), [3, 0, 18, 12]),
        ({"extras": {"angles": "scores"}}, [1, 2, 6, 7], [3, -3, 18, 12]),
        ({"extras": {"keypoints": "points"}}, [1, 2, 6, 7], [3, 0, 18, 12]),
    ],
)
def test_coordinates_come_back_in_the_frames_pixels(changes, given, expected):
    model = parse(
        """g (int32[1,1] n, float[1,2,4] b, float[1,2,1,3] p) => (int32[1,1] counts, float[1,2,4] boxes,
        float[1,2,1,3] points) { counts = Identity(n) boxes = Identity(b) points = Identity(p) }"""
    )
    roles = {role: role for role in ("counts", "boxes", "scores", "classes")}
    layout = DetectionOutputs(layout="padded", score_threshold=0, iou_threshold=1, max_detections=2, **roles, **changes)
    placement = Placement((36, 18), (12, 6), (0, 3), (12, 12))
    coordinates = FrameCoordinates(layout=layout, placement=placement, normalised="normalised" in changes)
    feeds = {"n": np.int32([[1]]), "b": np.float32([[given, [0] * 4]]), "p": np.float32([[[[2, 1, 0.5]], [[0] * 3]]])}
    with_masks = coordinates.model_copy(update={"layout": layout.model_copy(update={"extras": {"masks": "m"}})})
    assert with_masks.moved_layout.mask_region == (0, -9, 36, 27)
    in_numpy = coordinates.move(run(model, **feeds))
    coordinates.add_nodes(Builder(model, "test"))
    model.tidy()
    for outputs in (in_numpy, run(model, **feeds)):
        np.testing.assert_allclose(outputs["boxes"][0], [expected, [0] * 4], atol=1e-5)
        if "keypoints" in layout.extras:
            np.testing.assert_allclose(outputs["points"][0, :, 0], [[6, -6, 0.5], [0] * 3], atol=1e-5)


DETECTOR = """g (float[N,3,12,12] x) => (float[N,1,4] boxes, float[N,1,1] scores)
    <int64[3] shape = {-1, 1, 1}, float[1,1,4] box = {0.1, 0.3, 0.5, 0.6}>
    { mean = ReduceMax<axes = [1, 2, 3]>(x) scores = Reshape(mean, shape) boxes = Mul(scores, box) }"""


def test_boxes_from_0_to_1_are_not_taken_for_pixels():
    white, nms = np.full((1, 18, 36, 3), 255, np.uint8), [Step.of("nms", method="portable", max_detections=1)]
    with pytest.raises(InputError, match="boxes: normalised"):
        resized(DETECTOR, before=nms, frame=(18, 36)).run(x=white)
    boxes = resized(DETECTOR, before=nms, frame=(18, 36), boxes="normalised").run(x=white)["detection_boxes"]
    assert boxes[0, 0] == pytest.approx([3.6, 1.8, 18, 12.6], abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"graph": PLAIN.replace("12,12", "H,W")}, "takes any size"),
        ({"size": (8, 8)}, "is fixed"),
        ({"graph": PLAIN.replace("N,3", "N,5")}, "with 1 or 3 channels"),
        ({"images": {"interpolation": "bicubic"}}, "OpenCV's bilinear"),
        ({"before": [Step.of("resize_input", frame=(9, 9))]}, "already takes frames"),
        ({"graph": DETECTOR, "after": [Step.of("nms", method="portable")]}, "List resize_input last"),
    ],
)
def test_refuses(arguments, message):
    with pytest.raises(InputError, match=message):
        resized(frame=(18, 36), **arguments)


@pytest.mark.slow
def test_yolov5_finds_the_same_objects_in_a_frame_as_in_its_letterboxed_copy(test_data, tmp_path):
    folder = test_data / "yolov5n"
    overrides = [f"source.onnx={folder / 'yolov5n.onnx'}", f"samples.images={folder / 'photos'}", "batch.max=2"]
    settings = [word for override in [*overrides, "batch.opt=1"] for word in ("--set", override)]
    as_json("run", CONFIGS / "yolov5-frames.yaml", "-o", tmp_path / "bundle", *settings)
    engine, plain = (load_model(tmp_path / f"bundle/graphs/{name}.onnx") for name in ("surgery", "export"))
    run_passes(plain, [Step.of("yolo_split", layout="v5"), Step.of("nms", method="onnx")], Context())
    found = 0
    for name in json.loads((folder / "expected.json").read_text()):
        frame = np.asarray(Image.open(folder / "photos" / name).convert("RGB").resize((1920, 1080)))[None]
        copy = np.pad(bilinear(frame, 360, 640), [(0, 0), (140, 140), (0, 0), (0, 0)], constant_values=114)
        expected = run(plain, images=np.ascontiguousarray(copy.transpose(0, 3, 1, 2) / 255, np.float32))
        actual = run(engine, images=np.ascontiguousarray(frame[..., ::-1]))
        count = expected["num_detections"].item()
        boxes = ((expected["detection_boxes"][0, :count] - [0, 140, 0, 140]) * 3).clip(0, [1920, 1080] * 2)
        assert actual["detection_classes"].tolist() == expected["detection_classes"].tolist()
        np.testing.assert_allclose(actual["detection_boxes"][0, :count], boxes, atol=0.01)
        found += count
    assert found >= 4
