import json
import shutil

import pytest

from trt_pipeline.cli.run import DEMO_RECIPE

NAMES = ["circle", "square", "triangle"]
#: With gaps, as COCO's have.
IDS = [2, 5, 9]


@pytest.fixture
def shapes(tmp_path):
    """The demo's recipe, with what was drawn in its samples as labels: in coco.json and in the folder yolo."""
    folder = shutil.copytree(DEMO_RECIPE.parent, tmp_path / "shapes")
    drawn = json.loads((folder / "samples/drawn.json").read_text())
    (folder / "yolo").mkdir()
    annotations = []
    for number, (name, objects) in enumerate(drawn.items()):
        lines = []
        for one in objects:
            x, y, right, bottom = one["box"]
            box = [x + 2, y, right - x, bottom - y]  # a little off, as labels are
            annotations.append({"image_id": number, "category_id": IDS[one["class"]], "bbox": box})
            centred = (box[0] + box[2] / 2, y + box[3] / 2, *box[2:])
            lines.append(" ".join([str(one["class"]), *(str(value / 128) for value in centred)]))
        (folder / "yolo" / name).with_suffix(".txt").write_text("\n".join(lines))
    coco = {
        "images": [{"id": n, "file_name": name, "width": 128, "height": 128} for n, name in enumerate(drawn)],
        "annotations": annotations,
        "categories": [{"id": id_, "name": name} for id_, name in zip(IDS, NAMES, strict=True)],
    }
    (folder / "coco.json").write_text(json.dumps(coco))
    with (folder / "recipe.yaml").open("a") as recipe:
        recipe.write("evaluate: {images: samples, labels: coco.json, max_drop: 0.02}\n")
    return folder / "recipe.yaml"
