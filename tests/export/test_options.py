import json

import pytest
from pydantic import ValidationError

from tests.export.helpers import source
from trt_pipeline.export.options import SourceOptions

SHA256 = "ab" * 32
SECTIONS = [
    ({"onnx": "models/My Net (v2).onnx"}, "My-Net-v2"),
    ({"onnx": "runs/train7/weights/best.onnx"}, "train7"),
    ({"onnx": "https://example.com/a/net.onnx?x=1", "sha256": SHA256}, "net"),
    ({"onnx": "https://example.com/net.onnx", "sha256": {"net.onnx": SHA256, "net.data": SHA256}}, "net"),
    ({"onnx": "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx@refs/pr/1"}, "all-MiniLM-L6-v2"),
    ({"torch": "zoo.resnet:build"}, "resnet"),
    ({"torch": "src/unet.py:make_model"}, "unet"),
    ({"torch": {"model": "zoo:UNet", "weights": "w.pt", "inputs": {"x": ["batch", "3", -1, 8]}}}, "UNet"),
    ({"torch": {"model": "net.pt2", "python": "env/bin/python"}}, "net"),
    ({"timm": {"model": "mobilevit_s", "pretrained": False, "python": "python3.12"}}, "mobilevit_s"),
    ({"timm": "timm/resnet18.a1_in1k"}, "resnet18.a1_in1k"),
    ({"huggingface": "google-bert/bert-base-uncased"}, "bert-base-uncased"),
    ({"huggingface": "./finetuned"}, "finetuned"),
    ({"tensorflow": "ssd/saved_model"}, "ssd"),
    ({"paddle": {"model": "ppyoloe/model.json", "inputs": {"relu.0": None}, "cut_nms": True}}, "ppyoloe"),
]


@pytest.mark.parametrize(("section", "name"), SECTIONS)
def test_dump_validates_to_the_same_from_anywhere(tmp_path, section, name):
    options = source(tmp_path, **section)
    assert options.default_name == name
    for dump in (options.model_dump(), json.loads(options.model_dump_json())):
        assert SourceOptions.model_validate(dump, context={"base": tmp_path / "elsewhere"}) == options


def test_paths_are_relative_to_the_recipe(tmp_path):
    torch = source(tmp_path, torch={"model": "src/net.py:build", "weights": "w.pt", "python": "env/bin/python"}).torch
    assert (torch.model, torch.python) == (f"{tmp_path}/src/net.py:build", f"{tmp_path}/env/bin/python")
    assert (torch.weights, torch.root) == (tmp_path / "w.pt", tmp_path)


def test_folder_beside_the_recipe_wins_over_the_hub(tmp_path):
    assert source(tmp_path, huggingface="runs/best").huggingface.model == "runs/best"
    (tmp_path / "runs/best").mkdir(parents=True)
    (tmp_path / "runs/best/config.json").touch()
    assert source(tmp_path, huggingface="runs/best").huggingface.model == str(tmp_path / "runs/best")


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({}, "exactly one of"),
        ({"onnx": "a.onnx", "timm": "resnet18"}, 'but has "onnx" and "timm"'),
        ({"onxx": "a.onnx"}, 'Did you mean "onnx"'),
        ({"onnx": "https://example.com/a.onnx"}, "needs the checksum"),
        ({"onnx": "https://me:secret@example.com/a.onnx", "sha256": SHA256}, "password"),
        ({"onnx": "a.onnx", "sha256": "abc"}, "64 hexadecimal digits"),
        ({"timm": "resnet18", "sha256": SHA256}, "checksum of an onnx source"),
        ({"onnx": "hf://owner/repo"}, "hf://owner/repo/file"),
        ({"onnx": "hf://owner/repo/../file"}, "hf://owner/repo/file"),
        ({"onnx": "s3://bucket/a.onnx"}, "cannot read from s3://"),
        ({"torch": {"model": "a.pt2", "weights": "w.pt"}}, "module:callable"),
        ({"torch": {"model": "a:b", "inputs": {"x": [0, 3]}}}, "an axis is a size"),
        ({"torch": {"model": "a:b", "inputs": {"x": {"values": [2, 1]}}}}, "lowest, highest"),
        ({"timm": {"model": "a", "pretained": False}}, 'Did you mean "pretrained"'),
    ],
)
def test_mistakes(tmp_path, section, message):
    with pytest.raises(ValidationError, match=message):
        source(tmp_path, **section)


def test_another_limit_on_an_export_does_not_remove_the_relative_one():
    tolerance = SourceOptions(timm={"model": "resnet18", "tolerance": {"cosine": 0.9}}).timm.tolerance
    assert (tolerance.relative, tolerance.cosine) == (1e-4, 0.9)
