import json

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from tests.command import as_json, trt_pipeline
from tests.graphs import run, write
from tests.inputs.words import TOKENIZER
from tests.starter.test_plan import head
from tests.surgery.passes import noise, rtx
from trt_pipeline.cli.init import init
from trt_pipeline.errors import InputError
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.recipe.load import load_recipe


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(init)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_recipe(*arguments):
    rtx()
    return as_json("run", *arguments)


def test_the_recipe_runs_as_it_is_from_another_folder(command, tmp_path):
    save_model(head(9), tmp_path / "my models/yolo: v8 #1.onnx")
    assert "yolo_split" in command("my models/yolo: v8 #1.onnx", "-o", "recipes/r.yaml").stdout
    manifest = run_recipe("recipes/r.yaml")
    assert manifest["stages"]["build"]["status"] == "passed"
    assert manifest["engine"]["profiles"][0]["x"]["max"] == [8, 3, 32, 32]


def test_a_segmentation_mask_may_differ_at_near_ties_only_if_the_recipe_says_so(command, tmp_path):
    graph = "g (float[N,3,64,64] x) => (int64[N,1,64,64] mask) { c = Conv(x, w) mask = ArgMax<axis=1>(c) }"
    write(tmp_path / "m.onnx", graph, w=noise(6, 3, 1, 1))
    np.savez("in.npz", x=noise(8, 3, 64, 64))
    command("m.onnx", "--samples", "in.npz")
    assert run_recipe("m.yaml", "--until", "check")["precision"]["weight_coverage"] == 1
    error = trt_pipeline("run", "m.yaml", "--set", "check={}", expect=1).stderr
    assert "agreement is 0.99" in error and 'check: {outputs: {"mask": {agreement: 0.99}}}' in error


def test_fp16_is_written_only_if_the_samples_feed_every_layer(command, tmp_path):
    graph = "g (float[N,3,8,8] x, float[1] gain) => (float[N,2,8,8] y) { s = Mul(x, gain) y = Conv(s, w) }"
    write(tmp_path / "m.onnx", graph, w=noise(2, 3, 1, 1))
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (8, 8), "teal").save("photos/a.png")
    np.savez("in.npz", x=noise(2, 3, 8, 8), gain=noise(1))
    for samples, why in (([], "There are no samples"), (["--samples", "photos"], 'no values for "gain"')):
        assert why in command("m.onnx", "--force", *samples).stdout
        assert why in (tmp_path / "m.yaml").read_text()
        assert load_recipe("m.yaml").precision.type == "fp32"
    command("m.onnx", "--force", "--samples", "in.npz")
    assert load_recipe("m.yaml").precision.type == "fp16"


def test_every_commented_line_can_be_switched_on(command, tmp_path):
    save_model(head(9, offset=-5), tmp_path / "m.onnx")
    command("m.onnx")
    text = (tmp_path / "m.yaml").read_text().replace("# - ", "- ").replace("# images", "images")
    (tmp_path / "m.yaml").write_text(text)
    recipe = load_recipe(tmp_path / "m.yaml")
    assert [step.name for step in recipe.surgery] == [
        "dynamic_batch",
        "yolo_split",
        "nms",
        "normalize_input",
        "optimize",
    ]


def test_gives_each_dynamic_axis_a_range(command, tmp_path):
    write(
        tmp_path / "m.onnx",
        'g (float[N,C,H,W] "in:0", float[N,2] no) => (float[N,C,H,W] y, float[N,2] z) { y = Neg("in:0") z = Neg(no) }',
    )
    command("m.onnx")
    recipe = load_recipe(tmp_path / "m.yaml")
    assert (recipe.profiles[0]["in:0"].min, recipe.batch.max) == ((1, 8, 8, 8), 8)


def test_overwrites_only_a_recipe_and_only_when_told(command, tmp_path):
    write(tmp_path / "m.onnx", "g (float[1,2] x) => (float[1,2] y) { y = Neg(x) }")
    (tmp_path / "m.yaml").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        command("m.onnx")
    with pytest.raises(InputError, match="is not a recipe"):
        command("m.onnx", "-o", "m.onnx", "--force")
    assert (tmp_path / "m.yaml").read_text() == "mine"
    command("m.onnx", "--force")
    assert "source:" in (tmp_path / "m.yaml").read_text()


def test_a_text_model_takes_its_tokenizer_from_beside_it(command, tmp_path):
    graph = "g (int64[N,L] input_ids) => (float[N,L,4] y) { y = Gather(w, input_ids) }"
    write(tmp_path / "m.onnx", graph, w=noise(8, 4))
    (tmp_path / "tokenizer.json").write_text(TOKENIZER)
    (tmp_path / "lines.txt").write_text("a good film\nbad\n")
    command("m.onnx", "--samples", "lines.txt")
    assert run_recipe("m.yaml", "--until", "check")["golden"][0]["samples"][:2] == ["lines.txt:1", "lines.txt:2"]


@pytest.mark.slow
def test_a_static_yolov5_finds_the_expected_objects_at_batch_four(command, test_data, tmp_path):
    folder = test_data / "yolov5n"
    command(folder / "yolov5n_static.onnx", "-o", "r.yaml", "--samples", folder / "photos")
    assert load_recipe("r.yaml").precision.type == "fp16"
    manifest = run_recipe("r.yaml", "-o", "bundle")
    assert manifest["stages"]["build"]["status"] == "passed"

    expected = json.loads((folder / "expected.json").read_text())
    photos = np.stack([Image.open(folder / "photos" / name).convert("RGB") for name in expected])
    images = np.ascontiguousarray(photos.transpose(0, 3, 1, 2) / np.float32(255))
    for graph, box_error, score_error in (("surgery", 2e-3, 2e-5), ("precision", 1, 1e-2)):
        outputs = run(load_model(tmp_path / f"bundle/graphs/{graph}.onnx"), images=images)
        for slot, objects in enumerate(expected.values()):
            assert outputs["num_detections"][slot] == len(objects)
            for row, wanted in enumerate(objects):
                assert outputs["detection_classes"][slot, row] == wanted["class"]
                assert outputs["detection_scores"][slot, row] == pytest.approx(wanted["score"], abs=score_error)
                assert outputs["detection_boxes"][slot, row] == pytest.approx(wanted["box"], abs=box_error)
