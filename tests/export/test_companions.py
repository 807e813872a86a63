import json

import numpy as np
import pytest
from PIL import Image

from tests.graphs import parse
from tests.inputs.words import TOKENIZER
from tests.samples import samples_for
from trt_pipeline.errors import InputError
from trt_pipeline.export.image_configs import compared, from_processor
from trt_pipeline.export.options import SourceOptions
from trt_pipeline.export.stage import export_model, fingerprint
from trt_pipeline.graph.io import save_model
from trt_pipeline.inputs.metadata import TOKENIZER_KEY, image_config, text_config

VISION = "g (float[B,3,8,8] pixel_values) => (float[B,3,8,8] logits) { logits = Neg(pixel_values) }"
TEXT = "g (int64[B,L] input_ids) => (int64[B,L] y) { y = Neg(input_ids) }"
PROCESSOR = {"size": 8, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}


def exported(folder, graph, files):
    save_model(parse(graph), folder / "onnx/model.onnx")
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    source = SourceOptions(onnx=folder / "onnx/model.onnx")
    return fingerprint(source), *export_model(source, folder / "graphs/export.onnx")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"size": 224}, ("stretch", None, (224, 224))),
        ({"size": {"height": 384, "width": 512}}, ("stretch", None, (384, 512))),
        ({"size": 224, "crop_pct": 0.875, "feature_extractor_type": "ConvNext"}, ("crop", 0.875, (224, 224))),
        ({"size": 384, "crop_pct": 0.875, "feature_extractor_type": "ConvNext"}, ("stretch", None, (384, 384))),
        ({"size": {"shortest_edge": 256}, "do_center_crop": True, "crop_size": 224}, ("crop", 0.875, (224, 224))),
        ({"size": 256, "do_center_crop": True, "crop_size": 224}, ("stretch", 0.875, (224, 224))),
    ],
)
def test_a_processors_sizes(config, expected):
    found = from_processor(config, 3)
    assert (found.resize, found.crop_fraction, found.size, found.caveat) == (*expected, "")


def test_preprocessing_that_is_not_the_librarys_says_so():
    assert "aspect ratio" in from_processor({"size": {"shortest_edge": 800, "longest_edge": 1333}}, 3).caveat
    pixels, config = np.full((9, 9, 3), 255, np.uint8), from_processor(PROCESSOR, 3)
    assert not compared(config, [(pixels, np.full((3, 8, 8), 2))]).unreadable
    assert "by up to 64 grey levels" in compared(config, [(pixels, np.full((3, 8, 8), 1))]).unreadable


def test_files_beside_an_onnx_model_reach_its_samples(tmp_path):
    files = {"preprocessor_config.json": PROCESSOR, "config.json": {"id2label": {"0": "cat", "1": "dog"}}}
    hashes, model, record = exported(tmp_path, VISION, files)
    Image.new("RGB", (16, 4), "white").save(tmp_path / "white.png")
    batch = samples_for(model, images=tmp_path).batch({"pixel_values": (1, 3, 8, 8)}, 0)
    assert np.unique(batch["pixel_values"]) == pytest.approx([2])
    assert record.class_names == ["cat", "dog"]
    assert set(files) < set(hashes)


@pytest.mark.parametrize(
    "pooling", [{"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}, {"pooling_mode": "cls"}]
)
def test_a_sentence_transformers_folder(tmp_path, pooling):
    modules = [
        {"path": f"{at}_{name}", "type": f"a.{name}"} for at, name in enumerate(["Transformer", "Pooling", "Normalize"])
    ]
    files = {"modules.json": modules, "1_Pooling/config.json": pooling, "tokenizer.json": TOKENIZER}
    files |= {"sentence_bert_config.json": {"max_seq_length": 256}, "tokenizer_config.json": {"model_max_length": 512}}
    _, model, _ = exported(tmp_path, TEXT, files)
    config = text_config(model.metadata)
    assert (config.pooling, config.normalize, config.max_length) == ("cls", True, 256)
    assert model.metadata[TOKENIZER_KEY] == TOKENIZER


def test_a_class_has_its_own_rules_for_the_same_keys():
    vit, mobilevit, efficientnet = (
        from_processor({**PROCESSOR, "crop_size": 8, "image_processor_type": f"{name}ImageProcessor"}, 3)
        for name in ("ViT", "MobileViT", "EfficientNet")
    )
    assert (vit.resize, vit.channel_order, vit.std) == ("stretch", "rgb", [0.25] * 3)
    assert (mobilevit.resize, mobilevit.channel_order, mobilevit.std) == ("crop", "bgr", [1])
    assert efficientnet.std == [1 / 16] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_processor_type": "NovelImageProcessor"}, "NovelImageProcessor, whose rules are not known"),
        ({"do_center_crop": True, "crop_size": {"height": 4, "width": 8}}, "another aspect ratio"),
    ],
)
def test_rules_that_are_not_known_stop_until_the_recipe_gives_them(tmp_path, settings, message):
    model = exported(tmp_path, VISION, {"preprocessor_config.json": PROCESSOR | settings})[1]
    Image.new("RGB", (16, 4), "white").save(tmp_path / "white.png")
    with pytest.raises(InputError, match=rf"{message}.*samples\.resize, samples\.mean and samples\.std"):
        samples_for(model, images=tmp_path, resize="stretch")
    samples = samples_for(model, images=tmp_path, resize="stretch", mean=0, std=0.5)
    assert np.unique(samples.batch({"pixel_values": (1, 3, 8, 8)}, 0)["pixel_values"]) == pytest.approx([2])


def test_the_librarys_own_result_vouches_for_an_unknown_class():
    config = from_processor({**PROCESSOR, "image_processor_type": "NovelImageProcessor"}, 3)
    pixels = np.full((9, 9, 3), 255, np.uint8)
    assert not compared(config, [(pixels, np.full((3, 8, 8), 2))]).unreadable
    assert "not known" in compared(config, [(pixels, np.full((3, 8, 8), 2.1))]).unreadable


def test_files_about_another_model_are_left_out_and_damaged_ones_refused(tmp_path):
    renamed, files = VISION.replace("pixel_values", "x"), {"preprocessor_config.json": PROCESSOR}
    assert image_config(exported(tmp_path, renamed, files)[1].metadata).size == (8, 8)
    (tmp_path / "onnx/other.onnx").touch()
    assert not exported(tmp_path, renamed, files)[1].metadata
    with pytest.raises(InputError, match=r'cannot read "preprocessor_config\.json"'):
        exported(tmp_path, VISION, {"preprocessor_config.json": "[1]"})


def test_files_on_the_hub_come_with_the_model(tmp_path, hub):
    save_model(parse(TEXT), tmp_path / "model.onnx")
    hub.push({"onnx/model.onnx": (tmp_path / "model.onnx").read_bytes(), "tokenizer.json": TOKENIZER.encode()})
    source = SourceOptions(onnx="hf://owner/repo/onnx/model.onnx")
    assert "tokenizer.json" in fingerprint(source)
    assert export_model(source, tmp_path / "export.onnx")[0].metadata[TOKENIZER_KEY] == TOKENIZER


def test_a_model_does_not_go_on_without_preprocessing_that_could_not_be_fetched(tmp_path, hub):
    save_model(parse(VISION), tmp_path / "model.onnx")
    hub.push({"model.onnx": (tmp_path / "model.onnx").read_bytes(), "preprocessor_config.json": b"{}"})
    answer = hub.answer
    hub.answer = lambda path: (403, {}, b"") if path.endswith("config.json") else answer(path)
    with pytest.raises(InputError, match="no tokenizer or preprocessing"):
        fingerprint(SourceOptions(onnx="hf://owner/repo/model.onnx"))


def test_ultralytics_metadata():
    metadata = {"stride": "32", "names": "{0: 'cat'}", "imgsz": "[384, 640]"}
    config = image_config(metadata)
    assert (config.resize, config.antialias, config.size) == ("letterbox", False, (384, 640))
    assert image_config({**metadata, "task": "classify"}).resize == "stretch"
    assert image_config({**metadata, "task": "classify", "imgsz": "[224, 224]"}).resize == "crop"
    assert image_config({"names": "{0: 'cat'}"}) is None
