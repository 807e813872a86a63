import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.graphs import write
from trt_pipeline import InputError, StageFailed, open_bundle, rebuild, run
from trt_pipeline.oracle.session import Session


def scores(recipe, *overrides):
    return run(recipe, recipe.parent / "out", until="check", overrides=overrides).manifest.evaluation


def edit_coco(recipe, change):
    path = recipe.with_name("coco.json")
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def test_coco_and_yolo_labels_give_the_same_map(shapes):
    coco = scores(shapes)
    assert coco.reference["map50"] == 1 and 0.7 < coco.reference["map"] < 1 and coco.samples == 8
    assert coco.drop_interval[0] <= coco.drop <= coco.drop_interval[1] and coco.engine is None
    assert "score_threshold of 0.25 makes mAP lower" in coco.warnings[0]
    assert "Accuracy on labels" in (shapes.parent / "out/report.html").read_text()

    shapes.with_name("yolo").joinpath("classes.txt").write_text("circle\nsquare\ntriangle")
    Image.new("RGB", (90, 60), "grey").save(shapes.with_name("samples") / "empty.png")
    yolo = scores(shapes, "evaluate.labels=yolo")
    assert yolo.reference == pytest.approx(coco.reference) and yolo.samples == 9
    assert "1 label file with no photo" in yolo.warnings[0] and "1 photo with no label file" in yolo.warnings[1]


def test_boxes_are_scored_in_the_photos_own_pixels(shapes):
    """Each photo is doubled and cut short, so that it is scaled and padded on its way in."""
    (shapes.parent / "wide").mkdir()
    for path in shapes.with_name("samples").glob("*.png"):
        Image.open(path).resize((256, 256)).crop((0, 0, 256, 224)).save(shapes.parent / "wide" / path.name)

    def double(data):
        for image in data["images"]:
            image.update(width=256, height=224)
        for one in data["annotations"]:
            one["bbox"] = [2 * value for value in one["bbox"]]
            one["iscrowd"] = int(one["bbox"][1] + one["bbox"][3] > 224)

    with pytest.raises(InputError, match=r"is 256x224, and .* labels it as 128x128"):
        scores(shapes, "evaluate.images=wide")
    edit_coco(shapes, double)
    assert scores(shapes, "evaluate.images=wide", "evaluate.max_drop=1").reference["map"] > 0.6


def test_samples_are_not_run_again(shapes, monkeypatch, empty_cache):
    def batches_run(*overrides):
        counted, real = [], Session.run
        with monkeypatch.context() as patch:
            patch.setattr(Session, "run", lambda *arguments: counted.append(1) or real(*arguments))
            run(shapes, shapes.parent / "out", until="check", overrides=overrides, force=True)
        return len(counted)

    monkeypatch.setattr("trt_pipeline.evaluate.run.better_convention", lambda *_: "")  # it feeds other pixels
    assert batches_run() == batches_run("evaluate=")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: [image.update(file_name="x" + image["file_name"]) for image in data["images"]], "none of the"),
        (lambda data: data["annotations"].clear(), "no object in any"),
        (lambda data: data["annotations"][0].update(category_id=7), "category 7"),
        (lambda data: data["annotations"][0].update(bbox=[1, 2]), r"annotations\.0\.bbox"),
        (lambda data: data.update(categories=[{"id": n, "name": f"c{n}"} for n in range(12)]), "not among the model"),
    ],
)
def test_labels_that_do_not_fit_are_an_error(shapes, change, message):
    edit_coco(shapes, change)
    with pytest.raises(InputError, match=rf"recipe\.yaml:\d+: .*{message}"):
        scores(shapes)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 0.5 0.5 0.1 0.1", "no class 3"),
        ("0 64 64 20 20", "fractions of the photo"),
        ("cat 0.5 0.5 0.1 0.1", "numbers"),
    ],
)
def test_a_wrong_yolo_line_is_named(shapes, line, message):
    shapes.with_name("yolo").joinpath("scene3.txt").write_text(f"\ufeff\r\n{line}\r\n", encoding="utf-8")
    with pytest.raises(InputError, match=rf"scene3\.txt:2: .*{message}"):
        scores(shapes, "evaluate.labels=yolo")


def rewrite_yolo(recipe, change):
    for file in recipe.with_name("yolo").iterdir():
        rows = [[float(cell) for cell in line.split()] for line in file.read_text().splitlines()]
        file.write_text("\n".join(" ".join(f"{value:.10g}" for value in change(*row)) for row in rows))


def test_keypoints_of_two_values_are_not_taken_for_a_polygon(shapes):
    boxes = scores(shapes, "evaluate.labels=yolo").reference
    rewrite_yolo(shapes, lambda index, x, y, w, h: (index, x, y, w, h, x, y, x + w / 4, y))
    with pytest.raises(InputError, match=r"Set evaluate\.label_format"):
        scores(shapes, "evaluate.labels=yolo")
    assert scores(shapes, "evaluate.labels=yolo", "evaluate.label_format=keypoints").reference == boxes


@pytest.mark.parametrize(
    "change",
    [
        lambda index, x, y, w, h: (index, x, y, w, h, x, y, 2, 0, 0, 0),
        lambda index, x, y, w, h: (index, x + w / 2, y + h / 2, x + w / 2, y - h / 2, x - w / 2, y - h / 2),
    ],
    ids=["keypoints with visibility", "polygons"],
)
def test_longer_lines_that_have_one_reading_need_no_key(shapes, change):
    boxes = scores(shapes, "evaluate.labels=yolo").reference
    rewrite_yolo(shapes, change)
    assert scores(shapes, "evaluate.labels=yolo").reference == pytest.approx(boxes)


def test_labels_of_other_photos_or_other_classes_are_not_used(shapes):
    folder, right = shapes.with_name("yolo"), scores(shapes, "evaluate.labels=yolo").reference
    (folder / "zold").mkdir()
    (folder / "zold/scene2.txt").write_text("0 0.5 0.5 0.9 0.9")
    assert scores(shapes, "evaluate.labels=yolo").reference == right
    (folder / "classes.txt").write_text("square\ncircle\ntriangle")
    with pytest.raises(InputError, match='class 0 is "square"'):
        scores(shapes, "evaluate.labels=yolo")
    (folder / "scene2.txt").unlink()
    with pytest.raises(InputError, match="not where the other photos' labels are"):
        scores(shapes, "evaluate.labels=yolo")


@pytest.fixture
def colours(tmp_path):
    """A model that names the strongest colour, and photos in which a quarter are in the wrong folder."""
    graph = "g (float[B,3,8,8] x) => (float[B,3] y) { p = GlobalAveragePool(x) f = Flatten(p) y = MatMul(f, w) }"
    write(tmp_path / "model.onnx", graph, w=np.eye(3, dtype=np.float32) * 8)
    write(tmp_path / "other.onnx", graph, w=np.float32([[8, 0, 0], [0, 8, 0], [0, 0, 8.04]]))
    for index, name in enumerate(["red", "green", "blue"]):
        (tmp_path / "val" / name).mkdir(parents=True)
        for number in range(4):
            colour = np.roll([200, 20 * number, 0], index + (number == 3))
            Image.new("RGB", (8, 8), tuple(colour.tolist())).save(tmp_path / "val" / name / f"{number}.png")
    (tmp_path / "classes.txt").write_text("Red, scarlet\n\nn02 green\nblue\n")
    (tmp_path / "r.yaml").write_text(
        "source: {onnx: model.onnx}\nbatch: {min: 1, opt: 5, max: 5}\nsamples: {images: val}\n"
        "evaluate: {images: val, classes: classes.txt, max_drop: 0.01}"
    )
    return tmp_path / "r.yaml"


def test_a_classifier_gets_top_1_and_top_5_from_its_folders(colours):
    found = scores(colours)
    assert found.reference == found.final == {"top1": 0.75, "top5": 1} and found.drop_interval == (0, 0)
    assert list(open_bundle(colours.parent / "out").manifest.stages)[3:6] == ["check", "evaluate", "build"]
    with pytest.raises(InputError, match=r'class 2 is "blue" in .*, and "red" in class_names'):
        scores(colours, "class_names=[blue, green, red]")
    shutil.move(colours.with_name("val") / "red", colours.with_name("val") / "pink")
    with pytest.raises(InputError, match='"pink" are not among the model\'s 3 classes'):
        scores(colours)


def test_alphabetical_order_holds_unless_the_models_answers_refute_it(colours):
    with pytest.raises(InputError, match=r'"blue" would be class 0, and the model answers class 2'):
        scores(colours, "evaluate.classes=")
    for number, name in enumerate(["red", "green", "blue"]):
        shutil.move(colours.with_name("val") / name, colours.with_name("val") / f"{'abc'[number]} {name}")
    found = scores(colours, "evaluate.classes=")
    assert found.reference["top1"] == 0.75 and "alphabetical order" in found.warnings[0]


def test_a_photo_that_cannot_be_read_is_not_left_out(colours):
    colours.with_name("val").joinpath("red/0.HEIC").write_bytes(b"converted already")
    assert scores(colours).samples == 12
    colours.with_name("val").joinpath("red/new.HEIC").write_bytes(b"")
    with pytest.raises(InputError, match=r"new\.HEIC.* Convert it"):
        scores(colours)


def add_close_calls(colours, count):
    """Photos that are blue to `other.onnx`, and green to `model.onnx`."""
    for number in range(count):
        photo = Image.new("RGB", (8, 8), (0, 200, 200))
        photo.putpixel((number, 0), (0, 220, 200))
        photo.save(colours.with_name("val") / "blue" / f"close{number}.png")


def test_by_default_a_drop_fails_unless_it_may_be_noise(colours):
    overrides = "check.reference=other.onnx", "precision=fp32", "check.tolerance.relative=0.01", "evaluate.max_drop="
    add_close_calls(colours, 1)
    assert scores(colours, *overrides).drop == pytest.approx(1 / 13)
    add_close_calls(colours, 8)
    with pytest.raises(StageFailed, match=r"top-1 0\.4500 against 0\.8500 .* 0\.01 by default"):
        scores(colours, *overrides)


def test_a_drop_beyond_the_limit_fails_and_shows_what_changed(colours):
    """The float reference tells blue from green where the source does not, within the tolerance."""
    add_close_calls(colours, 3)
    with pytest.raises(StageFailed, match=r"top-1 0\.6000 against 0\.8000") as failure:
        scores(colours, "check.reference=other.onnx", "precision=fp32", "check.tolerance.relative=0.01")
    bundle = open_bundle(failure.value.bundle)
    found = bundle.manifest.evaluation
    assert [row.name for row in found.worst_classes] == ["blue"]
    assert {row.sample for row in found.changed[:3]} == {f"blue/close{number}.png" for number in range(3)}
    assert (bundle.path / "report.html").read_text().count("<img") == 2 * len(found.changed)
    with pytest.raises(InputError, match="failed its evaluate stage"):
        rebuild(bundle.path)


def test_verify_scores_the_engine_or_says_why_not(colours, pretend_gpu):
    from trt_pipeline import verify

    bundle = run(colours, colours.parent / "out", until="build")
    assert verify(bundle).manifest.evaluation.engine == {"top1": 0.75, "top5": 1}
    shutil.rmtree(colours.with_name("val"))
    manifest = verify(bundle).manifest
    assert manifest.evaluation.engine is None and "engine was not scored" in manifest.verify.warnings[0]


@pytest.mark.parametrize(("photos_lost", "fails"), [(1, False), (9, True)])
def test_by_default_the_engines_drop_fails_unless_it_may_be_noise(
    colours, pretend_gpu, monkeypatch, photos_lost, fails
):
    from trt_pipeline.gpu.execution import Execution
    from trt_pipeline.pipeline.evaluate_stage import evaluate_engine

    def infer(*arguments):
        scores = real(*arguments)["y"].copy()
        for row in scores:
            row[:] = np.roll(row, next(shifts, 0))
        return {"y": scores}

    bundle = run(colours, colours.parent / "out", until="build", overrides=["evaluate.max_drop="])
    real, shifts = Execution.infer, iter([1] * photos_lost)
    monkeypatch.setattr(Execution, "infer", infer)
    found = evaluate_engine(bundle)
    assert found.engine["top1"] < 0.7
    assert bool(found.excessive_drop("the engine", found.engine, found.engine_drop_interval)) == fails
