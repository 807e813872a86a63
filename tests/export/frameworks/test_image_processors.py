"""Every class of image processor that is claimed, against transformers' own."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image

from trt_pipeline.export.image_configs import from_processor
from trt_pipeline.export.processor_classes import DEFAULTS, family
from trt_pipeline.inputs.image.choice import choose_preprocessing
from trt_pipeline.inputs.image.options import ImageOptions
from trt_pipeline.shapes import TensorSpec

pytestmark = pytest.mark.exporters

NAMES = """
Beit Bit Blip ChineseCLIP CLIP ConditionalDetr ConvNext DeformableDetr DeiT DepthPro Detr DINOv3ViT Donut DPT
EfficientNet Flava GLPN GroundingDino LayoutLMv3 Levit Mask2Former MaskFormer MobileNetV1 MobileNetV2
MobileViT Owlv2 OwlViT PoolFormer Pvt RTDetr Sam Sam2 Sam3 Segformer Siglip Swin2SR TextNet VideoMAE Vilt ViT
Yolos ZoeDepth
"""
CLASSES = NAMES.split()
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
SQUARE = {"height": 320, "width": 320}
#: Each class with its defaults, and then settings in the forms that published models have.
CASES = [(name, {"apply_ocr": False} if name == "LayoutLMv3" else {}) for name in CLASSES] + [
    ("Beit", {"size": 256, "do_center_crop": True, "crop_size": 224, "resample": 2}),
    ("Bit", {"size": {"shortest_edge": 256}, **IMAGENET}),
    ("CLIP", {"size": 336, "crop_size": 336}),
    ("ConvNext", {"size": 224, "crop_pct": 0.875, **IMAGENET}),
    ("Detr", {"size": 400, "max_size": 600}),
    ("Donut", {"size": [240, 320], "do_align_long_axis": True}),
    ("Donut", {"size": {"height": 240, "width": 320}}),
    ("DPT", {"size": {"height": 518, "width": 518}, "keep_aspect_ratio": True, "ensure_multiple_of": 14, **IMAGENET}),
    ("EfficientNet", {"size": {"height": 224, "width": 224}, "resample": 0, **IMAGENET}),
    (
        "EfficientNet",
        {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False, "do_center_crop": True},
    ),
    ("Levit", {"size": 192, "crop_size": 192}),
    ("MobileViT", {"size": 288, "crop_size": 256, "resample": 2, "do_normalize": True, **IMAGENET}),
    ("Owlv2", {"size": SQUARE}),
    ("PoolFormer", {"size": 224, "crop_pct": 0.95}),
    ("RTDetr", {"size": SQUARE, "do_pad": True, "pad_size": SQUARE}),
    ("Segformer", {"size": 256}),
    ("ZoeDepth", {"ensure_multiple_of": 32}),
    ("ZoeDepth", {"keep_aspect_ratio": False, "ensure_multiple_of": 32}),
]
LIBRARY = """
import json, numpy as np, transformers
from PIL import Image
for case, config in enumerate(json.load(open("configs.json"))):
    # The library has two backends, which differ by up to 5 grey levels. OWLv2 is followed in the default one.
    name = config["image_processor_type"]
    backend = "Pil" if hasattr(transformers, name + "Pil") and "Owlv2" not in name else ""
    processor = getattr(transformers, name + backend).from_dict(config)
    made = [np.asarray(processor(Image.open(f"{number}.png"))["pixel_values"][0]) for number in range(3)]
    np.savez(f"{case}.npz", *(values.reshape(values.shape[-3:]) for values in made))
"""


def config_of(name, settings):
    return {"image_processor_type": f"{name}ImageProcessor", **settings}


@pytest.fixture(scope="module")
def library(tmp_path_factory, torch_python, test_data):
    """A folder with a wide, a tall and a square photo, and what the library makes of them in each case."""
    folder = tmp_path_factory.mktemp("processors")
    photos = sorted((test_data / "coco128").rglob("*.jpg"))
    for number, size in enumerate([(637, 421), (353, 1001), (200, 200)]):
        Image.open(photos[number]).convert("RGB").resize(size).save(folder / f"{number}.png")
    (folder / "configs.json").write_text(json.dumps([config_of(*case) for case in CASES]))
    subprocess.run([torch_python, "-c", LIBRARY], cwd=folder, check=True)
    return folder


def test_every_claimed_class_is_compared():
    assert set(map(family, CLASSES)) == set(DEFAULTS)


@pytest.mark.parametrize("case", range(len(CASES)), ids=[name for name, _ in CASES])
def test_photos_are_prepared_as_the_library_does(library, case):
    config = from_processor(config_of(*CASES[case]), 3)
    assert not config.unreadable
    with np.load(library / f"{case}.npz") as file:
        results = list(file.values())
    sizes = {expected.shape[1:] for expected in results}
    assert sizes == {config.size} or "aspect ratio" in config.caveat
    for number, expected in enumerate(results):
        photo = Image.open(library / f"{number}.png")
        if CASES[case][0] == "Swin2SR":  # it only pads, to a multiple of 8
            expected = expected[:, : photo.height, : photo.width]
        spec = TensorSpec(name="x", dtype="float32", shape=(1, *expected.shape))
        plan = choose_preprocessing(spec, ImageOptions(), config)
        levels = np.abs(plan.apply(photo, expected.shape)[0] - expected) * np.reshape(plan.std, (3, 1, 1)) / plan.scale
        # SAM 3 has no Pillow backend, and torchvision rounds each of its two passes otherwise.
        assert levels.max() < (2.1 if CASES[case][0] == "Sam3" else 1.1)
