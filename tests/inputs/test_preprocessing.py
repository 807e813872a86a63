import numpy as np
import pytest
from PIL import Image

from trt_pipeline.inputs.image.choice import choose_preprocessing
from trt_pipeline.inputs.image.options import ImageOptions, ModelImageOptions
from trt_pipeline.shapes import TensorSpec

RED = Image.new("RGB", (8, 4), (255, 0, 0))
TIMM = ModelImageOptions(resize="crop", crop_fraction=0.875, interpolation="bicubic", mean=[0.1, 0.2, 0.3], std=0.5)


def plan(shape=(-1, 3, 8, 8), dtype="float32", model=None, layout="nchw", **options):
    return choose_preprocessing(TensorSpec(name="x", dtype=dtype, shape=shape), ImageOptions(**options), model, layout)


def test_letterbox_centres_the_image_on_grey():
    planes, _ = plan().apply(RED, (3, 8, 8))
    assert planes[0, :, 0] == pytest.approx([114 / 255] * 2 + [1] * 4 + [114 / 255] * 2)
    assert planes[1, 4, 4] == 0


def test_layout_and_scale_follow_the_input():
    chosen = plan((-1, 8, 8, 3), "uint8", layout="nhwc", channel_order="bgr", resize="stretch")
    assert chosen.apply(RED, (8, 8, 3))[0][0, 0].tolist() == [0, 0, 255]
    assert plan((-1, 1, 8, 8)).apply(RED, (1, 8, 8))[0].shape == (1, 8, 8)
    assert plan((-1, 128)) is None


def test_imagenets_figures_follow_the_channels_and_can_be_undone():
    chosen = plan((1, 3, 4, 8), mean="ImageNet", std="imagenet", channel_order="bgr")
    planes, _ = chosen.apply(RED, (3, 4, 8))
    assert planes[2, 0, 0] == pytest.approx((1 - 0.485) / 0.229)
    assert chosen.restore(planes).tobytes() == RED.tobytes()


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("size", [(200, 90), (61, 140), (30, 3000)])
@pytest.mark.parametrize(
    "fit", [{"resize": "letterbox"}, {"resize": "stretch"}, {"resize": "crop", "crop_fraction": 0.8}]
)
def test_a_spot_in_the_input_leads_back_to_the_spot_in_the_image(fit, size, antialias):
    centre = np.multiply(size, 0.5) + np.array([3, -4])
    x, y = np.meshgrid(*(np.arange(side) + 0.5 for side in size))
    widths = np.array(size) / 16 if fit["resize"] != "crop" else [min(size) / 16] * 2
    spot = np.exp(-(((x - centre[0]) / widths[0]) ** 2) - ((y - centre[1]) / widths[1]) ** 2)
    image = Image.fromarray(np.uint8(spot * 255)).convert("RGB")
    planes, placement = plan(pad_value=0, antialias=antialias, **fit).apply(image, (3, 400, 480))
    found = [np.average(axis + 0.5, weights=planes[0]) for axis in np.indices((400, 480))[::-1]]
    assert placement.to_input(centre) == pytest.approx(found, abs=0.45)
    assert placement.to_original(placement.to_input(centre)) == pytest.approx(centre)


def test_the_recipes_keys_win_over_the_models():
    chosen = plan(model=TIMM, std=2)
    assert (chosen.resize, chosen.crop_fraction, chosen.interpolation) == ("crop", 0.875, "bicubic")
    assert (chosen.mean, chosen.std) == ([0.1, 0.2, 0.3], [2, 2, 2])
    assert plan(model=TIMM, mean=0).mean == [0, 0, 0]
    assert plan(model=TIMM, resize="letterbox").crop_fraction == 1
