"""The files that come with a Hugging Face model and say how to feed it. What they say goes into its metadata."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.export.image_configs import compared, from_processor, from_timm
from trt_pipeline.export.speech_configs import ctc_vocabulary, from_extractor
from trt_pipeline.graph.class_names import class_names
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.image.options import ModelImageOptions
from trt_pipeline.inputs.metadata import (
    AUDIO_KEY,
    IMAGES_KEY,
    PROBLEM_KEY,
    TEXT_KEY,
    TOKENIZER_KEY,
    VOCABULARY_KEY,
    TextConfig,
    set_image_config,
)
from trt_pipeline.oracle.files import read_npz
from trt_pipeline.shapes import TensorSpec

PATTERNS = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "modules.json",
    "sentence_bert_config.json",
    "*Pooling/config.json",
)
#: What transformers can make a `tokenizer.json` from.
VOCABULARIES = ("vocab.txt", "merges.txt", "*.model", "special_tokens_map.json", "added_tokens.json")
#: transformers writes a huge number where there is no limit.
_LONGEST = 1 << 24
_SOUNDS = ("input_values", "input_features")


@dataclass(frozen=True)
class Companions:
    """Looked up in each of `folders` in turn."""

    folders: Sequence[Path] = field(default_factory=list)
    #: Whether the model is the only one there, so that the files can be about no other.
    exclusive: bool = False

    @property
    def files(self) -> dict[str, Path]:
        """By their paths within their folder."""
        found = [(folder, path) for folder in self.folders[::-1] for name in PATTERNS for path in folder.glob(name)]
        return {path.relative_to(folder).as_posix(): path for folder, path in found if path.is_file()}

    def read(self, name: str) -> Any:
        return json.loads(self.files[name].read_bytes()) if name in self.files else {}


def beside(model: Path) -> Companions:
    folder = model.absolute().parent
    alone = not any(other.name != model.name for other in folder.glob("*.onnx"))
    return Companions([folder, folder.parent] if folder.name == "onnx" else [folder], exclusive=alone)


def depends_on_them(model: Model) -> bool:
    return any(tensor.name in ("pixel_values", "input_ids", *_SOUNDS) for tensor in model.graph.inputs)


def annotate(model: Model, companions: Companions) -> None:
    """A folder may hold several models, so a file counts only if this one has the tensor that it is about."""
    inputs, outputs = specs(model.graph.inputs), specs(model.graph.outputs)

    def find(tensors: Sequence[TensorSpec], name: str, fits: Callable[[TensorSpec], bool]) -> TensorSpec | None:
        fitting = [spec for spec in tensors if companions.exclusive and fits(spec)]
        return next((spec for spec in tensors if spec.name == name), fitting[0] if len(fitting) == 1 else None)

    readers: dict[str, Callable[[], str | None]] = {}
    if image := find(inputs, "pixel_values", lambda spec: len(spec.shape) == 4 and "float" in spec.dtype):
        readers[IMAGES_KEY] = lambda: _images(companions, 1 if image.shape[-3:-2] == (1,) else 3)
    if companions.files and any(spec.name in _SOUNDS for spec in inputs):
        readers[AUDIO_KEY] = lambda: _audio(companions)
        readers[VOCABULARY_KEY] = lambda: _vocabulary(companions)
    # Whether these inputs take that tokenizer's tokens is for the signature to say.
    if companions.files and any(len(spec.shape) == 2 and "int" in spec.dtype for spec in inputs):
        if "tokenizer.json" in companions.files:
            readers[TOKENIZER_KEY] = lambda: companions.files["tokenizer.json"].read_text(encoding="utf-8-sig")
        if "tokenizer.json" in companions.files or any(spec.name == "input_ids" for spec in inputs):
            readers[TEXT_KEY] = lambda: _text(companions).model_dump_json()
    if readers and (logits := find(outputs, "logits", lambda _: True)):
        readers[PROBLEM_KEY] = lambda: companions.read("config.json").get("problem_type")
        if not class_names(model.metadata):
            readers["id2label"] = lambda: _labels(companions.read("config.json"), logits)
    for key, reader in readers.items():
        try:
            if key not in model.metadata and (value := reader()):
                model.header.metadata_props.add(key=key, value=value)
        except (OSError, ValueError, TypeError, KeyError, AttributeError, IndexError) as error:
            reason = " ".join(str(error).split())[:200]
            raise InputError(
                f"cannot read {quoted(companions.files, 'or')} in {companions.folders[-1]}, which say how the model is "
                f"fed ({reason}). Download them again, or move the model to a folder of its own."
            ) from error


def annotate_timm(model: Model, config: Mapping[str, Any], folder: Path) -> None:
    set_image_config(model, _checked(from_timm(config), folder))


def _images(companions: Companions, channels: int) -> str | None:
    config = companions.read("preprocessor_config.json") or companions.read("processor_config.json").get(
        "image_processor"
    )
    if not config or "sampling_rate" in config:  # a speech model's has the same name
        return None
    found = from_processor(config, channels, companions.read("config.json").get("model_type", ""))
    return _checked(found, companions.folders[0]).model_dump_json()


def _audio(companions: Companions) -> str | None:
    config = companions.read("preprocessor_config.json") or companions.read("processor_config.json").get(
        "feature_extractor", {}
    )
    return from_extractor(config).model_dump_json() if "sampling_rate" in config else None


def _vocabulary(companions: Companions) -> str | None:
    found = ctc_vocabulary(*map(companions.read, ("vocab.json", "tokenizer_config.json", "config.json")))
    return found.model_dump_json() if found else None


def _checked(config: ModelImageOptions, folder: Path) -> ModelImageOptions:
    """The exporter leaves pictures and what the library made of them."""
    probes = [read_npz(path) for path in sorted(folder.glob("preprocessed?.npz"))]
    return compared(config, [(probe["pixels"], probe["expected"]) for probe in probes]) if probes else config


def _labels(config: Mapping[str, Any], output: TensorSpec) -> str | None:
    labels = config.get("id2label") or {}
    if output.name != "logits" and len(labels) not in output.shape:
        return None
    return None if all(str(label).startswith("LABEL_") for label in labels.values()) else json.dumps(labels)


def _text(companions: Companions) -> TextConfig:
    tokenizer, encoder = companions.read("tokenizer_config.json"), companions.read("sentence_bert_config.json")
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in companions.read("modules.json")}
    pooling = companions.read(f"{modules['Pooling']}/config.json") if "Pooling" in modules else {}
    limits = (
        encoder.get("max_seq_length"),
        tokenizer.get("model_max_length"),
        _positions(companions.read("config.json")),
    )
    pad = tokenizer.get("pad_token") or tokenizer.get("eos_token")
    return TextConfig(
        max_length=min((limit for limit in limits if limit and limit < _LONGEST), default=None),
        pad_token=pad["content"] if isinstance(pad, dict) else pad,
        end_id=_first(companions.read("config.json").get("eos_token_id")),
        padding_side=tokenizer.get("padding_side", "right"),
        lowercase=bool(encoder.get("do_lower_case")),
        pooling=_pooling(pooling),
        normalize="Normalize" in modules,
        other_modules=[name for name in modules if name not in ("Transformer", "Pooling", "Normalize")],
    )


def _first(ids: int | list[int] | None) -> int | None:
    return next(iter(ids), None) if isinstance(ids, list) else ids


def _positions(config: Mapping[str, Any]) -> int | None:
    """RoBERTa and its kin have 514 for 512 tokens, as they number them from after their padding token."""
    rows = config.get("max_position_embeddings") or config.get("n_positions")
    return rows - 2 if rows and config.get("pad_token_id") == 1 and rows % 8 == 2 else rows


def _pooling(config: Mapping[str, Any]) -> str | None:
    """Newer files name the modes, and older ones have a flag for each."""
    flagged = [key.removeprefix("pooling_mode_") for key, on in config.items() if "pooling_mode_" in key and on]
    modes = config.get("pooling_mode") or [mode.removesuffix("_tokens").removesuffix("_token") for mode in flagged]
    return modes if isinstance(modes, str) else " and ".join(modes) or None
