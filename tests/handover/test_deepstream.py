"""What `deepstream` writes and refuses. test_parsers.py runs the compiled parsers."""

import re
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.bundle.editing import editing, variant
from tests.command import trt_pipeline
from tests.gpu.bundles import make_bundle, snapshot
from tests.handover.nvinfer import DEEPSTREAM, Nvinfer, read_config, read_labels
from trt_pipeline import CheckFailed, InputError, run, write_deepstream_model
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.handover.deepstream.nvinfer import Frontend

SAMPLES = DEMO_RECIPE.with_name("samples")
CLASSIC = {"backend": "tensorrt", "tensorrt_version": "10.16.0.72", "gpus": ["sm_89"]}
CLASSIFIER = """g (float[B,3,16,16] x) => (float[B,3] logits) {
    features = Conv(x, w) pooled = GlobalAveragePool(features) flat = Flatten(pooled) logits = MatMul(flat, m) }"""
NAMES = ["cat; tabby", "two\nlines", "chèvre"]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def classifier(folder, text=CLASSIFIER, until="check", **recipe):
    normal = np.random.default_rng(0).normal
    weights = {"w": np.float32(normal(size=(4, 3, 3, 3))), "m": np.float32(normal(size=(4, 3)) / 4)}
    samples = {"images": str(SAMPLES), "resize": "crop", "mean": "imagenet", "std": "imagenet"}
    defaults = {"samples": samples, "class_names": NAMES, "batch": {"min": 1, "opt": 2, "max": 4}}
    return make_bundle(folder, text, weights, until, **defaults | {"check": {"kinds": {"logits": "classes"}}} | recipe)


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return classifier(tmp_path_factory.mktemp("pets"), until="build")


def test_a_classifier_gives_its_models_probabilities_under_names_that_stay_whole(pets, tmp_path):
    model = write_deepstream_model(pets, tmp_path)
    assert model.graph_changes == ("divides each channel by its deviation", "ends in a softmax")
    assert read_labels(tmp_path) == [["cat, tabby", "two lines", "chèvre"]]
    nvinfer, original = Nvinfer(tmp_path), onnxruntime.InferenceSession(pets.parent / "model.onnx")
    for photo in sorted(SAMPLES.glob("*.png"))[:4]:
        frame = nvinfer.frame(photo)[0]
        logits = original.run(None, {"x": np.float32((frame / 255 - MEAN) / STD).transpose(2, 0, 1)[None]})[0][0]
        name, score = nvinfer.top_class(frame)
        assert name == read_labels(tmp_path)[0][logits.argmax()]
        assert score == pytest.approx(1 / np.exp(logits - logits.max()).sum(), abs=1e-5)


def test_a_multi_label_classifier_has_a_sigmoid_for_each_class(tmp_path):
    (tmp_path / "config.json").write_text('{"problem_type": "multi_label_classification"}')
    bundle, photo = classifier(tmp_path), min(SAMPLES.glob("*.png"))
    assert write_deepstream_model(bundle, tmp_path / "out").graph_changes[-1] == "ends in a sigmoid"
    nvinfer, original = Nvinfer(tmp_path / "out"), onnxruntime.InferenceSession(tmp_path / "model.onnx")
    frame = nvinfer.frame(photo)[0]
    logits = original.run(None, {"x": np.float32((frame / 255 - MEAN) / STD).transpose(2, 0, 1)[None]})[0][0]
    assert nvinfer.top_class(frame)[1] == pytest.approx(1 / (1 + np.exp(-logits.max())), abs=1e-5)


def test_a_graph_that_differs_is_not_written(pets, tmp_path, monkeypatch):
    monkeypatch.setattr("trt_pipeline.handover.deepstream.graph._fit_input", lambda *arguments: [])
    with pytest.raises(CheckFailed, match='differs from the bundle\'s in "logits"'):
        write_deepstream_model(pets, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_only_a_classic_plan_of_the_same_graph_is_shipped(pets, demo_bundle, tmp_path):
    out = tmp_path / "out"
    assert not write_deepstream_model(variant(demo_bundle.path, tmp_path / "a", **CLASSIC), out).no_plan_because
    assert (out / read_config(out)["model-engine-file"]).read_bytes() == demo_bundle.plan.read_bytes()
    for bundle, reason in ((demo_bundle.path, "RTX"), (variant(pets, tmp_path / "b", **CLASSIC), "another graph")):
        assert reason in write_deepstream_model(bundle, out).no_plan_because
        assert not (out / "model.plan").exists() and not (out / read_config(out)["model-engine-file"]).exists()


def test_an_engine_that_nvinfer_saved_stays_only_while_the_model_does(pets, demo_bundle, tmp_path):
    write_deepstream_model(pets, tmp_path)
    (engine := tmp_path / read_config(tmp_path)["model-engine-file"]).write_bytes(b"built there")
    write_deepstream_model(pets, tmp_path)
    assert engine.exists()
    write_deepstream_model(demo_bundle.path, tmp_path)
    assert not engine.exists()


@pytest.mark.parametrize("name", ["config_infer.txt", "labels.txt", "parser/parser.cpp"])
def test_an_edited_file_is_replaced_only_by_force(demo_bundle, tmp_path, name):
    write_deepstream_model(demo_bundle.path, tmp_path)
    fresh = snapshot(tmp_path)
    (tmp_path / name).write_bytes(fresh[tmp_path / name] + b"\n")
    edited = snapshot(tmp_path)
    with pytest.raises(InputError, match=f"{name} was edited"):
        write_deepstream_model(demo_bundle.path, tmp_path)
    assert snapshot(tmp_path) == edited
    write_deepstream_model(demo_bundle.path, tmp_path, force=True)
    assert snapshot(tmp_path) == fresh


@pytest.mark.parametrize(
    ("surgery", "cure"),
    [
        ("[yolo_split, nms, {resize_input: {frame: [60, 80]}}]", "Remove resize_input"),
        ("[yolo_split, {nms: {outputs: flat}}]", "outputs: padded"),
        ("[]", "Add the nms pass"),
    ],
)
def test_what_nvinfer_cannot_serve_comes_with_its_cure(tmp_path, surgery, cure):
    bundle = run(DEMO_RECIPE, tmp_path / "bundle", until="check", overrides=[f"surgery={surgery}", "precision=fp32"])
    with pytest.raises(InputError, match=cure):
        write_deepstream_model(bundle.path, tmp_path / "out")


def test_a_second_input_is_refused(tmp_path):
    text = CLASSIFIER.replace("] x)", "] x, float[1] gain)").replace("logits = MatMul(flat, m)", "")
    bundle = classifier(tmp_path, text.replace("}", "raw = MatMul(flat, m) logits = Mul(raw, gain) }"))
    assert 'also takes "gain"' in trt_pipeline("deepstream", bundle, "-o", tmp_path / "out", expect=2).stderr


@pytest.mark.parametrize("resize", ["letterbox", "stretch"])
def test_the_cost_is_measured_on_the_pixels_that_the_configuration_gives(demo_bundle, tmp_path, resize):
    bundle = shutil.copytree(demo_bundle.path, tmp_path / "bundle")
    with editing(bundle) as manifest:
        manifest["signature"]["inputs"]["images"]["settings"]["preprocessing"]["resize"] = resize
    write_deepstream_model(bundle, tmp_path / "out")
    shutil.rmtree(tmp_path / "out/parser")
    (config := tmp_path / "out/config_infer.txt").write_text(re.sub("custom-lib-path.*", "", config.read_text()))
    nvinfer = Nvinfer(tmp_path / "out")
    plan = demo_bundle.manifest.preprocessing["images"].model_copy(update={"resize": resize})
    for size in ((301, 77), (40, 91), (200, 200)):
        pixels = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photo.png")
        ours, _ = Frontend.nearest_to(plan, (nvinfer.width, nvinfer.height)).prepare(pixels)
        np.testing.assert_allclose(ours.transpose(1, 2, 0) * 255, nvinfer.frame(tmp_path / "photo.png")[0], atol=1.01)


def test_the_command_says_what_the_resize_costs(tmp_path):
    for index, photo in enumerate(sorted(SAMPLES.glob("*.png"))):
        (folder := tmp_path / "val" / "abc"[index % 3]).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder)
    bundle = classifier(tmp_path, until="evaluate", class_names=list("abc"), evaluate={"images": "val"})
    said = trt_pipeline("deepstream", bundle, "-o", tmp_path / "my out").stdout
    assert "with nvinfer's resize and" in said and "takes the whole frame" in said
    assert f"""config-file-path='"{tmp_path}/my out/config_infer.txt"'""" in said
    shutil.rmtree(tmp_path / "val")
    assert "not on this host" in write_deepstream_model(bundle, tmp_path / "my out").cost


def assert_known_keys(folder):
    """Where DeepStream's source is at hand."""
    for header in DEEPSTREAM.glob("sources/gst-plugins/gst-nvinfer/gstnvinfer_property_parser.h"):
        assert set(read_config(folder)) <= set(re.findall(r'"([\w-]+)"', header.read_text()))


def test_nothing_but_the_model_says_where_it_came_from(pets, tmp_path):
    write_deepstream_model(pets, tmp_path)
    assert_known_keys(tmp_path)
    for content in snapshot(tmp_path).values():
        assert not any(str(private).encode() in content for private in (pets.parent, SAMPLES, tmp_path))
