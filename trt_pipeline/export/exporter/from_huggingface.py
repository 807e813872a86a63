"""A model from transformers, out of a folder that has already been downloaded."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

os.environ.update(HF_HUB_OFFLINE="1", TORCH_FORCE_WEIGHTS_ONLY_LOAD="1")

import torch
import transformers

from . import decoder
from .end_token import AtEndToken, reads_at_end_token
from .job import ExportError, Job, attempt, unknown
from .processors import optional, save_probe
from .signature import BATCH, Arrays, Input, axis_sizes, example, running, with_options
from .torch_onnx import export_module, flatten, parameters, tensors

#: One second and a half of speech at 16 kHz, and a decoder that is not as long as its encoder.
_SIZES = {"samples": (16000, 24000), "decoder_length": (5, 9)}
#: How the outputs begin that only a detector's training losses read.
_FOR_TRAINING = ("enc_", "init_reference", "intermediate_")


def export(job: Job, folder: Path) -> Job:
    source = Path(job["folder"])
    model, untrained = _load(source, job)
    if job["cache"]:
        return _export_decoder(model, untrained, job, folder)
    if job["encoder_only"]:
        model, untrained = _encoder(model, untrained)
    declared = {entry.name: entry for entry in _usual_inputs(model, source)}
    if reads_at_end_token(model):
        model, untrained = AtEndToken(model), [f"model.{name}" for name in untrained]
    accepted = parameters(model)
    for name in job["inputs"]:
        if name not in accepted:
            raise unknown("input", name, accepted, "inputs")
        whole = name.endswith(("_ids", "_mask"))
        declared.setdefault(name, Input(name, dtype="int64" if whole else "float32"))
    inputs = _one_shape_for_tokens(with_options(declared.values(), job), job)

    feeds = example(inputs, axis_sizes(inputs, job, _SIZES))
    results = _forward(model, feeds)
    affected = _affected_by(untrained, model, feeds, results)
    outputs = job["outputs"] or _usual_outputs(results, affected)
    if affected.intersection(outputs):
        raise ExportError(
            f"the checkpoint lacks {len(untrained)} of the weights of {type(model).__name__}, such as "
            f'"{untrained[0]}", which would stay random. Choose the architecture that it was trained as.',
            "architecture",
        )
    result = export_module(model, inputs, {**job, "outputs": outputs}, folder, _SIZES)
    _save_processors(source, folder, {entry.name for entry in inputs})
    labels = getattr(model.config, "id2label", None) or {}
    named = "logits" in outputs and not all(str(label).startswith("LABEL_") for label in labels.values())
    names = [str(labels.get(index, index)) for index in range(max(labels) + 1)] if named else None
    return {**result, "class_names": names}


def _export_decoder(model: Any, untrained: list[str], job: Job, folder: Path) -> Job:
    if untrained:
        raise ExportError(f'the checkpoint lacks "{untrained[0]}", which would stay random.', "architecture")
    wrapped = decoder.WithCache(model)
    result = export_module(wrapped, with_options(wrapped.inputs, job), job, folder, decoder.SIZES)
    _save_processors(Path(job["folder"]), folder, {"input_ids"})
    return result


def _save_processors(source: Path, folder: Path, inputs: set[str]) -> None:
    """transformers fills in each class's defaults, and makes a tokenizer.json from older vocabularies."""
    if "pixel_values" in inputs and (source / "preprocessor_config.json").is_file():
        with optional("the image processor"):
            processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
            processor.save_pretrained(folder)
            # Swin2SR's only pads, which the model does by itself too.
            unpadded = {"do_pad": False} if type(processor).__name__.startswith("Swin2SR") else {}
            save_probe(lambda image: processor(image, **unpadded)["pixel_values"][0], folder)
    # Given no vocabulary, it would make an empty tokenizer.
    if "input_ids" in inputs and any(any(source.glob(name)) for name in ("tokenizer.json", "vocab.*", "*.model")):
        with optional("the tokenizer"):
            transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False).save_pretrained(folder)


def _load(source: Path, job: Job) -> tuple[Any, list[str]]:
    """The model in FP32, and the weights that the checkpoint did not fill."""
    # Eager attention exports as the plain products and softmax that TensorRT fuses.
    kwargs = dict(job["kwargs"])
    attention = {"attn_implementation": kwargs.pop("attn_implementation", "eager")}
    advice = "A model that needs code from its repository can be built by a source.torch factory."
    with attempt(f"reading the configuration of {job['model']}", advice, "model"):
        config, unused = transformers.AutoConfig.from_pretrained(
            source, trust_remote_code=False, return_unused_kwargs=True, **kwargs
        )
    if extra := [name for name in kwargs if name in unused]:
        raise unknown("setting", extra[0], config.to_dict(), "kwargs")
    config.use_cache, config.return_dict = False, True

    name = job["architecture"] or _usual_architecture(source, config)
    if not hasattr(transformers, name):
        raise unknown("transformers class", name, dir(transformers), "architecture")
    architecture = getattr(transformers, name)
    torch.manual_seed(0)
    with attempt(f"loading {job['model']} as {name}", 'Check "architecture" and "kwargs".', "model"):
        if not job["pretrained"]:
            make = getattr(architecture, "from_config", None) or architecture._from_config
            return make(config, **attention).float(), []
        model, report = architecture.from_pretrained(source, config=config, output_loading_info=True, **attention)
    return model.float(), sorted(report["missing_keys"])


def _usual_architecture(source: Path, config: Any) -> str:
    """sentence-transformers pools the bare model's states, whatever head the configuration still names."""
    name, modules = str((config.architectures or ["AutoModel"])[0]), source / "modules.json"
    pools = modules.is_file() and any(step["type"].endswith(".Pooling") for step in json.loads(modules.read_bytes()))
    return "AutoModel" if pools and ("For" in name or "Head" in name) else name


def _encoder(model: Any, untrained: list[str]) -> tuple[Any, list[str]]:
    if not model.config.is_encoder_decoder:
        raise ExportError(f'{type(model).__name__} has no decoder to leave out. Remove "encoder_only".', "encoder_only")
    encoder = model.get_encoder()
    encoder.main_input_name = model.main_input_name
    prefix = next(f"{name}." for name, module in model.named_modules() if module is encoder)
    return encoder, [name.removeprefix(prefix) for name in untrained if name.startswith(prefix)]


def _usual_inputs(model: Any, source: Path) -> list[Input]:
    """What the model's tokenizer or processor would hand it."""
    config, accepted, main = model.config, parameters(model), model.main_input_name
    text = getattr(config, "text_config", None) or getattr(config, "decoder", None) or config
    vocabulary = (0, getattr(text, "vocab_size", 2) - 1)
    tokens = (BATCH, "choices", "length") if type(model).__name__.endswith("MultipleChoice") else (BATCH, "length")
    inputs = []
    if main == "input_ids":
        inputs.append(Input("input_ids", tokens, "int64", vocabulary))
        inputs.append(Input("attention_mask", tokens, "int64"))
        if getattr(text, "type_vocab_size", 0) > 1:
            inputs.append(Input("token_type_ids", tokens, "int64"))
    if main == "pixel_values" or hasattr(config, "vision_config"):
        vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
        frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
        shape = (BATCH, *frames, getattr(vision, "num_channels", 3), *_image_size(vision, source))
        inputs.append(Input("pixel_values", shape, values=(-2, 2)))
    if config.model_type == "audio-spectrogram-transformer":
        inputs.append(Input(main, (BATCH, config.max_length, config.num_mel_bins)))
    elif main == "input_values":
        inputs.append(Input(main, (BATCH, "samples"), values=(-1, 1)))
    if main == "input_features" and hasattr(config, "num_mel_bins"):
        inputs.append(Input(main, (BATCH, config.num_mel_bins, 2 * config.max_source_positions)))
    # Classifiers that are built on an encoder and a decoder feed their own decoder.
    if not type(model).__name__.endswith(("Classification", "QuestionAnswering")):
        inputs.append(Input("decoder_input_ids", (BATCH, "decoder_length"), "int64", vocabulary))
    return [entry for entry in inputs if entry.name in accepted]


def _image_size(config: Any, source: Path) -> tuple[int, int]:
    path = source / "preprocessor_config.json"
    processor = json.loads(path.read_bytes()) if path.is_file() else {}
    cropped = processor.get("do_center_crop") and processor.get("crop_size")
    size = cropped or processor.get("size") or getattr(config, "image_size", None) or 224
    if isinstance(size, dict):
        side = size.get("shortest_edge", 224)
        size = [size.get("height", side), size.get("width", side)]
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _one_shape_for_tokens(inputs: list[Input], job: Job) -> list[Input]:
    """A shape that the recipe gives `input_ids` goes for the mask and the token types too."""
    shapes = {entry.name: entry.shape for entry in inputs}
    return [
        replace(entry, shape=shapes["input_ids"])
        if entry.name in ("attention_mask", "token_type_ids")
        and "input_ids" in shapes
        and not job["inputs"].get(entry.name, {}).get("shape")
        else entry
        for entry in inputs
    ]


def _forward(model: Any, feeds: Arrays) -> Any:
    torch.manual_seed(0)
    with running("the size to trace", feeds), torch.no_grad():
        return model.eval()(**dict(zip(feeds, tensors(feeds), strict=True)))


def _affected_by(untrained: list[str], model: Any, feeds: Arrays, results: Any) -> set[str]:
    """The outputs that change when these weights are NaN. Checkpoints often lack some that only training reads."""
    if not untrained:
        return set()
    state = model.state_dict()
    kept = {name: state[name].clone() for name in untrained if state[name].is_floating_point()}
    model.load_state_dict({name: weight * torch.nan for name, weight in kept.items()}, strict=False)
    poisoned = flatten(_forward(model, feeds))
    model.load_state_dict(kept, strict=False)
    return {name for name, values in flatten(results).items() if not torch.equal(values, poisoned[name])}


def _usual_outputs(results: Any, affected: set[str]) -> list[str]:
    """A head's own outputs, without the hidden states that it was computed from, or a pooler that was never trained."""
    names = [name for name in flatten(results) if name in results and name not in affected & {"pooler_output"}]
    if any("logits" in name for name in names):
        return [name for name in names if "hidden_state" not in name and not name.startswith(_FOR_TRAINING)]
    return names
