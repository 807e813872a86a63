"""The written model and the compiled parser, under sanitizers, against the user's own model."""

import json

import numpy as np
import onnxruntime
import pytest
import yaml
from PIL import Image
from pycocotools import mask as run_lengths
from scipy import ndimage

from tests.handover.nvinfer import Nvinfer
from tests.handover.test_deepstream import MEAN, SAMPLES, STD, assert_known_keys
from trt_pipeline import infer, run, write_deepstream_model

pytestmark = pytest.mark.slow


def serve(folder, model, **recipe):
    recipe = {"source": {"onnx": str(model)}, "precision": "fp32", **recipe}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    bundle = run(folder / "recipe.yaml", folder / "bundle", until="check")
    write_deepstream_model(bundle.path, folder / "out")
    assert_known_keys(folder / "out")
    return bundle, Nvinfer(folder / "out")


def test_the_demo_gives_infers_answers_and_refuses_another_models_outputs(demo_bundle, tmp_path):
    write_deepstream_model(demo_bundle.path, tmp_path)
    nvinfer = Nvinfer(tmp_path)
    Image.open(min(SAMPLES.glob("*.png"))).resize((nvinfer.width, nvinfer.height)).save(photo := tmp_path / "photo.png")
    expected, found = infer(demo_bundle, photo, cpu=True)[0]["detections"], nvinfer.objects(photo)
    assert expected and [name for name, *_ in found] == [one["name"] for one in expected]
    np.testing.assert_allclose([box for _, _, box, _ in found], [one["box"] for one in expected], atol=0.3)
    outputs = nvinfer.outputs(nvinfer.frame(photo)[0])
    assert "another model" in nvinfer.parse({f"{name}2": values for name, values in outputs.items()}, expect=1)
    assert "beyond" in nvinfer.parse(outputs | {"detection_classes": outputs["detection_classes"] + 9}, expect=1)
    wild = {"num_detections": np.int32([9999]), "detection_boxes": outputs["detection_boxes"] * np.nan}
    assert nvinfer.parse(outputs | wild) == []


def test_yolov5n(test_data, tmp_path):
    data = test_data / "yolov5n"
    shapes = {"images": [1, 3, 640, 640]}
    surgery = ["yolo_split", {"nms": {"score_threshold": 0.25, "iou_threshold": 0.45}}, "optimize"]
    samples = {"images": str(data / "photos")}
    _, nvinfer = serve(tmp_path, data / "yolov5n.onnx", profiles=[shapes], samples=samples, surgery=surgery)
    for photo, expected in json.loads((data / "expected.json").read_text()).items():
        found = nvinfer.objects(data / "photos" / photo)
        assert [name for name, *_ in found] == [f"class {one['class']}" for one in expected]
        for (_, score, box, _), one in zip(found, expected, strict=True):
            assert score == pytest.approx(one["score"], abs=1e-3)
            np.testing.assert_allclose(box, np.clip(one["box"], 0, 640), atol=0.1)


@pytest.mark.parametrize("surgery", [[], ["argmax"]])
def test_the_segmenter(test_data, tmp_path, surgery):
    model, photos = test_data / "segmentation/model.onnx", test_data / "coco128/images"
    samples = {"images": str(photos), "resize": "stretch", "mean": "imagenet", "std": "imagenet", "limit": 4}
    _, nvinfer = serve(tmp_path, model, batch={"min": 1, "opt": 1, "max": 2}, samples=samples, surgery=surgery)
    original, seen = onnxruntime.InferenceSession(model), set()
    for photo in sorted(photos.rglob("*.jpg"))[:6]:
        frame = nvinfer.frame(photo)[0]
        logits = original.run(None, {"images": np.float32((frame / 255 - MEAN) / STD).transpose(2, 0, 1)[None]})[0][0]
        assert np.mean(nvinfer.label_map(frame) == logits.argmax(axis=0)) > 0.9999
        seen |= set(logits.argmax(axis=0).ravel())
    assert len(seen) > 2


def test_instance_masks(test_data, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for index, pixels in enumerate(next(iter(np.load(test_data / "heads/pixels.npz").values()))):
        Image.fromarray(pixels.transpose(1, 2, 0)).save(photos / f"{index}.png")
    model = test_data / "heads/yolo11n-seg.onnx"
    bundle, nvinfer = serve(tmp_path, model, samples={"images": str(photos)}, surgery=["yolo_split", "nms"])
    shared = union = 0
    for result in infer(bundle, photos, cpu=True):
        expected = [one for one in result["detections"] if np.diff(np.reshape(one["box"], (2, 2)), axis=0).all()]
        found = nvinfer.objects(result["file"])
        assert len(found) == len(expected)
        for name, _, box, rest in found:  # seeded weights give scores that nearly tie, in either order
            one = min(expected, key=lambda one: abs(box - one["box"]).sum() + (name != one["name"]))
            assert name == one["name"] and np.allclose(box, one["box"], atol=0.01)
            wanted, mask = run_lengths.decode(one["mask"]).astype(bool), rest[2:].reshape(rest[:2].astype(int))
            y, x = np.mgrid[:160, :160] + 0.5
            inside = (x >= box[0]) & (x <= box[2]) & (y >= box[1]) & (y <= box[3])
            places = [
                (y - box[1]) / (box[3] - box[1]) * rest[0] - 0.5,
                (x - box[0]) / (box[2] - box[0]) * rest[1] - 0.5,
            ]
            got = ndimage.map_coordinates(mask, places, order=1, mode="nearest") > float(
                nvinfer.keys["segmentation-threshold"]
            )
            shared, union = shared + (got & wanted & inside).sum(), union + ((got | wanted) & inside).sum()
    assert union > 1000 and shared / union > 0.95
