import json

import numpy as np
import pytest
from PIL import Image

from tests.graphs import run
from tests.precision.lowering import lower
from trt_pipeline.engine.backends import preferred_backend
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.oracle.rounding import MOVING_OPS
from trt_pipeline.precision.lower import PrecisionGoal, lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.records.comparison import Criteria, Tolerance
from trt_pipeline.shapes import ShapeRange
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.registry import Step, find_pass

QUICK = ["bert.torchscript", "gpt2.dynamo"]
OTHERS = ["bert.dynamo", "gpt2.torchscript", "mobilevit.torchscript", "vit.dynamo", "vit.torchscript"]
OTHERS += ["convnext_channels_first.dynamo", "convnext_channels_first.torchscript"]


@pytest.mark.parametrize(
    ("name", "type_name", "limit"),
    [
        *((name, "fp16", 1e-2) for name in QUICK),
        *(pytest.param(name, "fp16", 1e-2, marks=pytest.mark.slow) for name in OTHERS),
        *(pytest.param(name, "bf16", 5e-2, marks=pytest.mark.slow) for name in QUICK + OTHERS),
    ],
)
def test_transformers_are_accurate_small_and_fused(test_data, tmp_path, name, type_name, limit):
    folder = test_data / "transformers"
    feeds = dict(np.load(folder / f"{name.split('.')[0]}.npz"))
    result = lower(load_model(folder / f"{name}.onnx"), feeds, type=type_name, tolerance=limit)
    assert result.error(**feeds) <= limit
    assert result.record.weight_coverage > 0.9

    save_model(result.model, tmp_path / "model.onnx")
    shapes = {tensor.name: feeds[tensor.name].shape for tensor in result.model.graph.inputs}
    profile = {key: ShapeRange(min=shape, opt=shape, max=shape) for key, shape in shapes.items()}
    engine = build_engine(tmp_path / "model.onnx", tmp_path, preferred_backend(), [profile], BuildOptions())
    assert engine.fused_attentions == json.loads((folder / "counts.json").read_text())[f"{name}.onnx"]["attentions"]


def test_yolov5n_with_nms_in_fp16_finds_what_the_reference_found(test_data):
    expected = json.loads((test_data / "yolov5n/expected.json").read_text())
    photos = [Image.open(test_data / "yolov5n/photos" / name).convert("RGB") for name in expected]
    images = np.stack([np.asarray(photo).transpose(2, 0, 1) / np.float32(255) for photo in photos])
    model = load_model(test_data / "yolov5n/yolov5n.onnx")
    signature = run_passes(
        model, [Step(name, find_pass(name).options()) for name in ("yolo_split", "nms")], Context()
    ).signature
    criteria = Criteria(default=Tolerance(relative=1e-2), detections=signature.detections)
    goal = PrecisionGoal([{"images": images[:1]}], criteria, signature.exact_outputs, threads=1)

    result, record = lower_precision(model, PrecisionOptions(), goal)
    narrow = [node for node in result.graph.nodes if node.op != "Cast" and node.outputs[0].dtype == np.float16]
    assert sum(node.op == "Conv" for node in narrow) == 60
    tail = [node for node in narrow if node.name.startswith(("nms", "yolo_split"))]
    assert {node.op for node in tail} <= MOVING_OPS | {"ReduceMax"}, "only steps that cannot round"
    stored = [tensor for node in tail for tensor in node.inputs if constant_value(tensor) is not None]
    assert not [tensor.name for tensor in stored if tensor.dtype == np.float16], "and no rounded constant"
    assert (record.casts, record.promoted) == (7, [])
    found = run(result, images=images)
    for slot, detections in enumerate(expected.values()):
        assert found["num_detections"][slot] == len(detections)
        for row, detection in enumerate(detections):
            assert found["detection_classes"][slot, row] == detection["class"]
            assert found["detection_scores"][slot, row] == pytest.approx(detection["score"], abs=0.005)
            assert found["detection_boxes"][slot, row] == pytest.approx(detection["box"], abs=1.5)
