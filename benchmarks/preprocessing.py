"""Our preprocessing against timm's, transformers' and OpenCV's, as the largest difference in grey levels.

    python benchmarks/preprocessing.py PHOTOS

Needs timm, transformers and opencv-python, and reads processors' configurations from the hub.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import timm.data
import transformers

from trt_pipeline.export.image_configs import from_processor, from_timm
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.proto import from_proto
from trt_pipeline.inputs.image import nodes
from trt_pipeline.inputs.image.choice import choose_preprocessing
from trt_pipeline.inputs.image.files import list_images, read_image
from trt_pipeline.inputs.image.options import ImageOptions
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import TensorSpec

TIMM = [
    "resnet18.a1_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "vit_base_patch16_224.augreg2_in21k_ft_in1k",
    "convnext_tiny.fb_in22k_ft_in1k_384",
    "tf_efficientnet_b3.ns_jft_in1k",
]
HUB = ["google/vit-base-patch16-224", "microsoft/resnet-50", "facebook/dinov2-small"]
FRAMES = [(1080, 1920), (720, 1280), (1520, 2688), (481, 353)]


def plan_for(size, config=None, **options):
    return choose_preprocessing(
        TensorSpec(name="x", dtype="float32", shape=(1, 3, *size)), ImageOptions(**options), config
    )


def largest_difference(config, transform, photos):
    plan = plan_for(config.size, config)
    levels = np.reshape(plan.std, (3, 1, 1)) / plan.scale
    gaps = (plan.apply(photo, (3, *config.size))[0] - np.asarray(transform(photo)) for photo in photos)
    return max(np.abs(gap * levels).max() for gap in gaps)


def against_opencv(frame):
    """The nodes that resize_input adds, on noise, which is the worst case for a resize."""
    from onnx import parser

    pixels, plan = np.random.default_rng(0).integers(0, 256, (*frame, 3), np.uint8), plan_for((640, 640), scale=1)
    placement = plan.place(frame[::-1], (640, 640))
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = from_proto(parser.parse_model(f"{header} g (uint8[1,H,W,3] x) => (uint8[1,H,W,3] y) {{ y = Identity(x) }}"))
    g = Builder(model, "resize")
    result = nodes.from_frames(plan, g.wrap(model.graph.inputs[0]), placement, "rgb")
    model.graph.outputs = [g.output(result, "resized", [1, 3, 640, 640])]
    model.tidy()
    left, top, right, bottom = placement.padding
    resized = cv2.resize(pixels, placement.resized, interpolation=cv2.INTER_LINEAR)
    expected = cv2.copyMakeBorder(resized, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(114,) * 3)
    return np.abs(Session(model).run({"x": pixels[None]})["resized"][0].transpose(1, 2, 0) - expected).max()


def main(folder):
    photos = [read_image(path) for path in list_images(folder)]
    for name in TIMM:
        data = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
        print(f"{name:46}{largest_difference(from_timm(data), timm.data.create_transform(**data), photos):.2f}")
    for name in HUB:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        config = from_processor(processor.to_dict(), 3)
        gap = largest_difference(config, lambda photo, run=processor: run(photo)["pixel_values"][0], photos)
        print(f"{name:46}{gap:.2f}")
    for frame in FRAMES:
        print(f"{f'resize_input, {frame[1]}x{frame[0]} to 640':46}{against_opencv(frame):.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
