"""A model from timm, with weights that have already been downloaded."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

os.environ.update(HF_HUB_OFFLINE="1", TORCH_FORCE_WEIGHTS_ONLY_LOAD="1")

import timm
import timm.data
import torch

from .job import ExportError, Job, attempt, unknown
from .processors import optional, save_probe
from .signature import BATCH, Input, with_options
from .torch_onnx import export_module
from .torch_weights import load_weights, require_safe_torch


def survey(job: Job) -> Job:
    """Where on the hub timm keeps the weights for a name."""
    name = _known(job["model"])
    config = timm.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id:
        raise ExportError(
            f'timm has no weights for "{name}" on the hub. Give "weights", or set "pretrained: false".', "model"
        )
    return {"repo": config.hf_hub_id, "file": config.hf_hub_filename}


def export(job: Job, folder: Path) -> Job:
    require_safe_torch()
    name = f"local-dir:{job['folder']}" if job.get("folder") else _known(job["model"])
    kwargs = {"pretrained": job["pretrained"] and not job["weights"], "exportable": True, **job["kwargs"]}
    if job.get("checkpoint"):
        kwargs["pretrained_cfg_overlay"] = {"file": job["checkpoint"], "custom_load": False}
    torch.manual_seed(0)
    with attempt(f"creating {job['model']}", 'Check "kwargs".', "kwargs"):
        model = timm.create_model(name, **kwargs)
    if job["weights"]:
        load_weights(model, Path(job["weights"]))
    elif job["pretrained"] and _classes(model) not in (0, None, _trained_classes(model, name)):
        raise ExportError('that num_classes would leave the classifier untrained. Give "weights".', "kwargs")

    config = getattr(model, "pretrained_cfg", {})
    channels, *sides = config.get("input_size", (3, 224, 224))
    if size := job["kwargs"].get("img_size"):
        sides = size if isinstance(size, list) else [size, size]
    shape = (BATCH, job["kwargs"].get("in_chans", channels), *sides)
    inputs = with_options([Input(next(iter(job["inputs"]), "images"), shape)], job)
    if _classes(model) and not job["outputs"]:
        job = {**job, "outputs": ["logits"]}
    result = export_module(model, inputs, job, folder)
    data = {**timm.data.resolve_model_data_config(model), "input_size": shape[1:]}
    if shape[1] == 3:
        with optional("timm's transform"):
            save_probe(timm.data.create_transform(**data), folder)
    return {**result, "class_names": _class_names(model) if kwargs["pretrained"] else None, "timm_config": data}


def _known(name: str) -> str:
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise unknown("timm model", architecture, timm.list_models(), "model")
    tagged = timm.list_models(architecture, include_tags=True)
    if tag and name not in tagged:
        raise unknown("timm model", name, tagged, "model")
    return name


def _classes(model: Any) -> int | None:
    return getattr(model, "num_classes", None)


def _trained_classes(model: Any, name: str) -> int:
    """From the registry or the repository, as timm rewrites the model's own copy to fit `kwargs`."""
    if name.startswith("local-dir:"):
        config = json.loads(Path(name.removeprefix("local-dir:"), "config.json").read_bytes())
        return int(config.get("num_classes", _classes(model)))
    return int(timm.get_pretrained_cfg(name).num_classes)


def _class_names(model: Any) -> list[str] | None:
    if not _classes(model):
        return None
    if names := model.pretrained_cfg.get("label_names"):
        return list(map(str, names.values() if isinstance(names, dict) else names))
    if subset := timm.data.infer_imagenet_subset(model):
        info = timm.data.ImageNetInfo(subset)
        return [info.index_to_description(index).split(",")[0] for index in range(info.num_classes())]
    return None
