import os

import numpy as np
import pytest
from PIL import Image

from tests.graphs import parse
from tests.samples import samples_for
from trt_pipeline.errors import InputError
from trt_pipeline.inputs.hashes import hash_samples
from trt_pipeline.inputs.image import files as images
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.shapes import ShapeRange

RED = Image.new("RGB", (8, 4), (255, 0, 0))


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


@pytest.mark.parametrize(
    ("dtype", "black", "white", "needs_the_key"),
    [
        (np.uint16, 0, 65535, False),
        (np.int32, 0, 65535, False),
        (np.float32, 0, 1, False),
        (np.uint16, 0, 1020, True),
        (np.int32, 0, 255, True),
        (np.int32, -1000, 3080, True),
        (np.float32, 0, 255, True),
    ],
)
def test_deep_images_have_one_black_and_white_for_all(tmp_path, dtype, black, white, needs_the_key):
    def read(**options):
        return samples_for(taking("[2,1,16,16]"), images=tmp_path, scale=1, **options).batch({"x": (2, 1, 16, 16)}, 0)

    ramp = np.arange(256).reshape(16, 16)
    levels = {"dark.tif": ramp / 300, "day.tif": ramp}
    for name, values in levels.items():
        Image.fromarray((black + values / 255 * (white - black)).astype(dtype)).save(tmp_path / name)
    if needs_the_key:
        with pytest.raises(InputError, match=r"samples\.pixel_range"):
            read()
    batch = read(pixel_range=(black, white) if needs_the_key else None)
    assert np.abs(batch["x"][:, 0] - list(levels.values())).max() <= 1


def taking(shape):
    return parse(f"g (float{shape} x) => (float{shape} y) {{ y = Identity(x) }}")


def test_linked_folders_are_followed_but_not_round_in_circles(tmp_path, caplog):
    for name in ("photos", "elsewhere"):
        (tmp_path / name).mkdir()
        RED.save(tmp_path / name / "a.png")
    (tmp_path / "photos/cats").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "photos")
    (tmp_path / "photos/gone.png").symlink_to(tmp_path / "nothing")
    assert images.list_images(tmp_path / "photos") == [tmp_path / "photos/a.png", tmp_path / "photos/cats/a.png"]
    assert "gone.png, a link to nothing" in caplog.text


def test_a_name_that_is_not_utf8_can_go_into_a_manifest(tmp_path):
    RED.save(tmp_path / os.fsdecode(b"caf\xe9.png"))
    source = samples_for(taking("[B,3,4,4]"), images=tmp_path)
    labels = [source.sample(0).id, *hash_samples(SampleOptions(images=tmp_path))]
    assert "".join(labels).encode().count(b"caf") == 2


@pytest.mark.parametrize(("smallest", "rows"), [(1, [2, 1]), (2, [2, 2])])
def test_a_source_gives_each_image_once_with_the_way_back(tmp_path, smallest, rows):
    (tmp_path / "red").mkdir()
    for name in ("a.png", "red/a.png", "red/b.png"):
        RED.save(tmp_path / name)
    profile = {"x": ShapeRange(min=(smallest, 3, 16, 16), opt=(2, 3, 16, 16), max=(4, 3, 16, 16))}
    batches = list(samples_for(taking("[B,3,16,16]"), images=tmp_path).batches([profile]))
    assert [len(batch.feeds["x"]) for batch in batches] == rows
    samples = [sample for batch in batches for sample in batch.samples]
    assert [(s.id, s.label) for s in samples] == [("a.png", None), ("red/a.png", "red"), ("red/b.png", "red")]
    assert samples[2].placement.to_original(np.array([0, 4, 16, 12])).tolist() == [0, 0, 8, 4]
