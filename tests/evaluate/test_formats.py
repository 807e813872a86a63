"""The same objects give the same score, in whichever form they are kept."""

import json
import shutil

import pytest

from tests.evaluate.conftest import IDS, NAMES
from trt_pipeline import InputError, run


def score(recipe, **section):
    overrides = [f"class_names={NAMES}", *([f"evaluate={section}"] if section else [])]
    return run(recipe, recipe.parent / "out", until="check", overrides=overrides).manifest.evaluation.reference["map"]


@pytest.mark.parametrize("paths", ["path: ../gone\nval: valid/images", "val: ../valid/images", "val: [list.txt]"])
def test_data_yaml(paths, shapes):
    folder, wanted = shapes.parent, score(shapes)
    photos = shutil.copytree(folder / "samples", folder / "valid/images").glob("*.png")
    shutil.copytree(folder / "yolo", folder / "valid/labels")
    (folder / "list.txt").write_text("".join(f"./valid/images/{photo.name}\n" for photo in photos))
    (folder / "data.yaml").write_text(f"{paths}\nnames: {dict(enumerate(NAMES))}")
    assert score(shapes, images="data.yaml") == score(shapes, labels="data.yaml") == pytest.approx(wanted)
    (folder / "data.yaml").write_text(f"{paths}\nnames: {NAMES[::-1]}")
    with pytest.raises(InputError, match="class 0 is"):
        score(shapes, images="data.yaml")


def test_pascal_voc(shapes):
    coco, names = json.loads((shapes.parent / "coco.json").read_text()), dict(zip(IDS, NAMES, strict=True))
    (folder := shapes.parent / "voc").mkdir()
    for image in coco["images"]:
        own = (one for one in coco["annotations"] if one["image_id"] == image["id"])
        entries = [
            _entry(NAMES[0], 1, 1, 2, 2, difficult=1),
            *(_entry(names[o["category_id"]], *o["bbox"]) for o in own),
        ]
        (folder / image["file_name"]).with_suffix(".xml").write_text(f"<annotation>{''.join(entries)}</annotation>")
    assert score(shapes, images="samples", labels="voc") == pytest.approx(score(shapes))
    (folder / "scene0.xml").write_text("<annotation><object>")
    with pytest.raises(InputError, match=r"scene0\.xml is not valid XML"):
        score(shapes, images="samples", labels="voc")


def _entry(name, x, y, width, height, difficult=0):
    corners = {"xmin": x + 1, "ymin": y + 1, "xmax": x + width, "ymax": y + height}
    box = "".join(f"<{key}>{value}</{key}>" for key, value in corners.items())
    return f"<object><name>{name}</name><difficult>{difficult}</difficult><bndbox>{box}</bndbox></object>"
