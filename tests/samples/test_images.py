import numpy as np
import pytest
from PIL import Image

from trt_pipeline.errors import InputError
from trt_pipeline.samples import images
from trt_pipeline.samples.options import SampleOptions
from trt_pipeline.shapes import TensorSpec

RED = Image.new("RGB", (8, 4), (255, 0, 0))


def plan(shape, dtype="float32", **options):
    return images.plan_preprocessing(TensorSpec(name="x", dtype=dtype, shape=shape), SampleOptions(**options), None)


@pytest.mark.parametrize(
    ("name", "image", "pixel"),
    [
        ("grey.png", Image.new("L", (4, 4), 77), (77, 77, 77)),
        ("bits.png", Image.new("1", (4, 4), 1), (255, 255, 255)),
        ("deep.png", Image.fromarray(np.full((4, 4), 128 * 257, np.uint16)), (128, 128, 128)),
        ("float.tiff", Image.fromarray(np.full((4, 4), 0.2, np.float32)), (51, 51, 51)),
        ("palette.gif", RED.convert("P"), (255, 0, 0)),
        ("opaque.png", RED.convert("RGBA"), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (4, 4), (9, 9, 9, 0)), (255, 255, 255)),
        ("cmyk.tif", Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (255, 0, 0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_ordinary_kind_of_image(tmp_path, name, image, pixel):
    image.save(tmp_path / name)
    assert images.read_image(tmp_path / name).getpixel((0, 0)) == pixel


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    RED.save(tmp_path / "turned.jpg", exif=exif)
    assert images.read_image(tmp_path / "turned.jpg").size == (4, 8)


def test_stray_files_are_passed_over(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("B.JPG", "sub/a.png"):
        RED.save(tmp_path / name)
    for name in ("._B.JPG", ".DS_Store", "Thumbs.db", "labels.txt"):
        (tmp_path / name).write_text("not an image")
    assert [path.name for path in images.list_images(tmp_path)] == ["B.JPG", "a.png"]


def test_bad_images_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="has no images"):
        images.list_images(tmp_path)
    RED.save(tmp_path / "red.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "red.png").read_bytes()[:45])
    with pytest.raises(InputError, match=r"cut\.png"):
        images.read_image(tmp_path / "cut.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 31)
    with pytest.raises(InputError, match="more than 31 pixels"):
        images.read_image(tmp_path / "red.png")


def test_letterbox_centres_the_image_on_grey():
    planes = images.preprocess(RED, plan((-1, 3, 8, 8)), (3, 8, 8))
    assert planes[0, :, 0] == pytest.approx([114 / 255] * 2 + [1] * 4 + [114 / 255] * 2)
    assert planes[1, 4, 4] == 0


def test_layout_and_scale_follow_the_input():
    chosen = plan((-1, 8, 8, 3), "uint8", channel_order="bgr", resize="stretch")
    assert images.preprocess(RED, chosen, (8, 8, 3))[0, 0].tolist() == [0, 0, 255]
    assert plan((-1, 1, 8, 8)).channel_order == "grey"
    assert plan((-1, 128)) is None


def test_normalisation_can_be_undone():
    chosen = plan((1, 3, 4, 8), mean="imagenet", std="imagenet", channel_order="bgr")
    planes = images.preprocess(RED, chosen, (3, 4, 8))
    assert planes[2, 0, 0] == pytest.approx((1 - 0.406) / 0.225)
    assert images.restore_image(planes, chosen).tobytes() == RED.tobytes()
