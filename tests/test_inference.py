import json

import numpy as np
import pytest
from PIL import Image

from tests.command import trt_pipeline
from tests.graphs import write
from trt_pipeline import InputError, infer, run
from trt_pipeline.cli.run import DEMO_RECIPE

SAMPLES = DEMO_RECIPE.with_name("samples")


def test_boxes_come_in_the_photos_own_pixels_and_are_drawn(demo_bundle, tmp_path):
    photo = Image.new("RGB", (384, 420), (114, 114, 114))
    photo.paste(Image.open(SAMPLES / "scene1.png").resize((384, 384)), (0, 18))
    photo.save(tmp_path / "big one.png")
    done = trt_pipeline("infer", demo_bundle.path, "big one.png", "--json", "--cpu", "-o", "drawn", cwd=tmp_path)
    assert "on the CPU" in done.stderr
    [result] = json.loads(done.stdout)["results"]
    assert result["file"] == "big one.png"
    found = {one["name"]: one["box"] for one in result["detections"]}
    drawn = json.loads((SAMPLES / "drawn.json").read_text())["scene1.png"]
    for one, name in zip(drawn, ["square", "circle"], strict=True):
        assert found[name] == pytest.approx(np.array(one["box"]) * 3 + [0, 18, 0, 18], abs=7)
    picture = Image.open(tmp_path / "drawn/big one.png")
    x, y, _, bottom = found["circle"]
    edge = round(x) - 1, round((y + bottom) / 2), round(x) + 2, round((y + bottom) / 2) + 1
    assert picture.size == photo.size and picture.crop(edge).tobytes() != photo.crop(edge).tobytes()


def test_a_folder_gives_a_result_for_each_photo(demo_bundle):
    drawn = json.loads((SAMPLES / "drawn.json").read_text())
    assert [len(result["detections"]) for result in infer(demo_bundle, SAMPLES)] == list(map(len, drawn.values()))


def test_the_engine_runs_where_there_is_a_gpu(demo_bundle, pretend_gpu, caplog):
    [result] = infer(demo_bundle, SAMPLES / "scene1.png")
    assert len(result["detections"]) == 2 and "CPU" not in caplog.text


def test_a_released_bundle_takes_its_arrays(released_bundle):
    results = infer(released_bundle, released_bundle.with_name("samples.npz"), cpu=True)
    assert len(results) == len(np.load(released_bundle.with_name("samples.npz"))["x"])
    assert any(result["detections"] for result in results)


def test_each_kind_of_output_has_its_own_key(tmp_path):
    graph = """g (float[B,3] x) => (float[B,3] logits, float[B,3] unit, float[B,3,3] other) {
        logits = Identity(x) unit = LpNormalization<axis=1>(x) other = Einsum<equation="bi,bj->bij">(x, x) }"""
    write(tmp_path / "m.onnx", graph)
    np.savez(tmp_path / "in.npz", x=np.float32([[0, 3, 4], [-1, 2, -2]]))
    (tmp_path / "r.yaml").write_text(
        "source: {onnx: m.onnx}\nbatch: {min: 1, opt: 4, max: 4}\nprecision: fp32\nclass_names: [a, b, c]\n"
        "check: {kinds: {unit: embedding}}"
    )
    first, _ = infer(run(tmp_path / "r.yaml", tmp_path / "out", until="check"), tmp_path / "in.npz")
    assert first["classes"][0] == {"class": 2, "name": "c", "score": pytest.approx(0.7214, abs=1e-4)}
    assert first["embedding"] == pytest.approx([0, 0.6, 0.8]) and first["outputs"]["other"][2] == [0, 12, 16]


def test_a_vector_that_only_looks_like_logits_is_given_as_it_is(tmp_path):
    write(tmp_path / "m.onnx", "g (float[1,3] x) => (float[1,3] y) { y = Neg(x) }")
    np.savez(tmp_path / "in.npz", x=np.float32([[1, -3, 2]]))
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\nprecision: fp32")
    [result] = infer(run(tmp_path / "r.yaml", tmp_path / "out", until="check"), tmp_path / "in.npz")
    assert "classes" not in result and result["outputs"] == {"y": [-1, 3, -2]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "gone.jpg"}, "does not exist"),
        ({"text": "a sentence"}, "no tokenizer"),
        ({}, "nothing to run"),
        ({"inputs": SAMPLES, "output": SAMPLES}, "would overwrite"),
        ({"inputs": __file__}, "cannot read the image"),
        ({"inputs": DEMO_RECIPE}, "has no val, which names the photos"),
    ],
)
def test_what_it_cannot_take_is_named(demo_bundle, options, message):
    with pytest.raises(InputError, match=message):
        infer(demo_bundle, **options)
