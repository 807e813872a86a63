import json
from pathlib import Path

import pytest

from trt_pipeline.errors import InputError
from trt_pipeline.export.naming import first_options, named_source


def test_what_is_on_disk_comes_before_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert named_source("resnet18.a1_in1k") == ("timm", "resnet18.a1_in1k")
    assert named_source("models/resnet18.onnx") == ("onnx", Path("models/resnet18.onnx"))
    assert named_source("hf://owner/repo/model.onnx") == ("onnx", "hf://owner/repo/model.onnx")
    Path("resnet18").mkdir()
    Path("resnet18/config.json").write_text("{}")
    assert named_source("resnet18") == ("huggingface", Path("resnet18"))
    with pytest.raises(InputError, match="there is no file modle"):
        named_source("modle")


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("best.pt", b"\x80\x02ultralytics.nn.tasks", "yolo export model="),
        ("weights.pth", b"\x80\x02collections", "Name the code that builds the model"),
        ("yolo11n.yaml", b"nc: 80\nbackbone:\n  - [-1, 1, Conv]", "architecture, and has no weights"),
        ("recipe.yaml", b"source: {onnx: m.onnx}", "trt-pipeline run"),
    ],
)
def test_a_file_that_is_no_onnx_model_gets_the_step_that_works(tmp_path, name, content, advice):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=advice):
        named_source(str(tmp_path / name))


@pytest.mark.parametrize(("config", "kind"), [(b'{"pretrained_cfg": {}}', "timm"), (b"{}", "huggingface")])
def test_a_repository_says_which_library_it_is_for(hub, config, kind):
    hub.push({"config.json": config})
    assert named_source("owner/repo") == (kind, "owner/repo")
    with pytest.raises(InputError, match=r"no file owner/other, .* does not exist"):
        named_source("owner/other")


def test_a_language_model_gets_a_cache_unless_it_gives_embeddings(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["Qwen3ForCausalLM"]}))
    assert first_options("huggingface", tmp_path)[0] == {"cache": True}
    (tmp_path / "modules.json").write_text(json.dumps([{"path": "1", "type": "sentence_transformers.models.Pooling"}]))
    assert first_options("huggingface", tmp_path)[0] == {}


@pytest.mark.parametrize(
    ("head", "keys"), [("ConditionalGeneration", {"encoder_only": True}), ("AudioClassification", {})]
)
def test_a_speech_classifier_keeps_its_head(tmp_path, head, keys):
    config = {"architectures": [f"WhisperFor{head}"], "is_encoder_decoder": True, "num_mel_bins": 80}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert first_options("huggingface", tmp_path)[0] == keys
