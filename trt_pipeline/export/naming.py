"""Which kind of source a word on the command line names."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from trt_pipeline.errors import InputError
from trt_pipeline.export import hub
from trt_pipeline.export.locations import HubFile, parse_location
from trt_pipeline.export.torch_files import model_form
from trt_pipeline.storage import read_text
from trt_pipeline.urls import is_url

_CONFIG, _MODULES = "config.json", "modules.json"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
#: An architecture, which has a digit or an underscore, and perhaps the tag of its weights.
_TIMM_NAME = re.compile(r"[a-z]+[0-9_][a-z0-9_]*(\.\w+)?")
_FILE_ENDINGS = {
    *(".bin", ".engine", ".h5", ".json", ".keras", ".onnx", ".ort", ".pb", ".plan", ".pt", ".pt2", ".pth"),
    *(".safetensors", ".tflite", ".trt", ".yaml", ".yml"),
}


def named_source(text: str) -> tuple[str, str | Path]:
    """The key under `source`, and its value. What exists on disk comes first."""
    path = Path(text)
    if text.startswith("hf://"):
        try:
            return "onnx", str(parse_location(text))
        except ValueError as error:
            raise InputError(f"{text}: {error}.") from error
    if is_url(text):
        raise InputError(f"{text} is a URL. Download the model, or write a recipe with source.onnx and source.sha256.")
    if (path / _CONFIG).is_file():
        return "huggingface", path
    if path.is_file():
        _refuse_other_files(path)
    if path.exists() or path.suffix.lower() in _FILE_ENDINGS:
        return "onnx", path
    if _TIMM_NAME.fullmatch(text):
        return "timm", text
    if _REPOSITORY.fullmatch(name := text.removeprefix("hf-hub:")):
        return _library(name), name
    raise InputError(
        f"there is no file {text}. Name an ONNX file, a timm model such as resnet18.a1_in1k, "
        "or a repository on the Hugging Face Hub as owner/name."
    )


def _refuse_other_files(path: Path) -> None:
    """Each with the step that works for it, which the ONNX reader cannot know."""
    if path.suffix.lower() in (".pt", ".pth", ".pt2", ".torchscript"):
        model_form(path)  # which refuses a checkpoint
        raise InputError(
            f"{path} is a PyTorch model, and init reads ONNX. Write a recipe with the shapes of its inputs:\n"
            f"  source: {{torch: {{model: {path}, inputs: {{x: [batch, 3, 224, 224]}}}}}}\n"
            'Run that with "--until export", and give init the bundle\'s graphs/export.onnx.'
        )
    if path.suffix.lower() in (".yaml", ".yml"):
        if re.search(r"^backbone:", read_text(path), re.MULTILINE):
            raise InputError(
                f"{path} describes an Ultralytics architecture, and has no weights. Export the trained model:\n"
                "  yolo export model=best.pt format=onnx dynamic=True"
            )
        raise InputError(
            f'{path} is a YAML file, not a model. Give a recipe to "trt-pipeline run", and a data set to --samples.'
        )


def first_options(kind: str, location: str | Path) -> tuple[dict[str, object], str]:
    """The keys that a first recipe sets under its source, and why."""
    config = _config(location, refresh=False) if kind == "huggingface" else {}
    architecture = (config.get("architectures") or [""])[0]
    if config.get("is_encoder_decoder") and "num_mel_bins" in config and not architecture.endswith("Classification"):
        return {"encoder_only": True}, "This exports only the encoder. Give its output to the model's own decoder."
    if architecture.endswith(("ForCausalLM", "LMHeadModel")) and not _gives_embeddings(location):
        return {"cache": True}, "This exports the model with its key-value cache, and the last position's logits."
    return {}, ""


def _gives_embeddings(model: str | Path) -> bool:
    """Whether it is a sentence-transformers model. One that was made from a language model keeps its architecture."""
    if isinstance(model, str):
        config = HubFile(model, _CONFIG)
        hub.fetch_optional(hub.pinned(config, path := hub.fetch(config)), [_MODULES], lambda: True)
        model = path.parent
    return (model / _MODULES).is_file()


def _library(repo: str) -> str:
    return "timm" if "pretrained_cfg" in _config(repo, refresh=True) else "huggingface"


def _config(model: str | Path, *, refresh: bool) -> dict[str, Any]:
    try:
        file = model / _CONFIG if isinstance(model, Path) else hub.fetch(HubFile(model, _CONFIG), refresh=refresh)
        config = json.loads(file.read_bytes())
    except (InputError, ValueError) as error:
        raise InputError(f"there is no file {model}, and no model of that name could be read: {error}") from error
    return config if isinstance(config, dict) else {}
