"""A model from a `module:callable` factory or a TorchScript file."""

from __future__ import annotations

import json
import os
import random
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .dependencies import watching
from .job import ExportError, Job, attempt, unknown
from .signature import Input, axis_sizes, example, named_axes, record, with_options
from .torch_onnx import arrays, export_module, flatten, output_names, parameters, tensors, write
from .torch_program import export_program
from .torch_weights import load_weights


def survey(job: Job) -> Job:
    """The files and packages that the factory uses."""
    with watching() as dependencies:
        _call_factory(job)
    return dependencies


def export(job: Job, folder: Path) -> Job:
    if job["form"] == "program":
        return export_program(job, folder)
    if job["form"] == "torchscript":
        return _export_script({**job, "exporter": "torchscript"}, folder)
    model, examples = _call_factory(job)
    if job["weights"]:
        load_weights(model, Path(job["weights"]))
    declared = _described(model, examples) if examples is not None else map(Input, job["inputs"])
    result = export_module(model, with_options(declared, job), job, folder)
    return {**result, "class_names": _class_names(getattr(model, "names", None))}


def _call_factory(job: Job) -> tuple[Any, Any]:
    """The model, and its example inputs if the factory gives any."""
    module_name, _, attribute = job["model"].rpartition(":")
    os.chdir(job["root"])
    sys.path.insert(0, job["root"])
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    # The user's folder is not ours to write bytecode into.
    writing, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    with attempt(f"importing {module_name}", "", "model"):
        factory = _import(module_name, Path(job["root"]))
    for name in attribute.split("."):
        if not hasattr(factory, name):
            public = [name for name, value in vars(factory).items() if callable(value) and name[0] != "_"]
            raise unknown(f"callable in {module_name} named", name, public, "model")
        factory = getattr(factory, name)
    with attempt(f"calling {attribute}", "", "model"):
        made = factory if isinstance(factory, torch.nn.Module) else factory(**job["kwargs"])
    sys.dont_write_bytecode = writing
    model, examples = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(model, torch.nn.Module):
        raise ExportError(
            f"{attribute} returned a {type(model).__name__}. Return a torch.nn.Module, or one and its example inputs.",
            "model",
        )
    return model, examples


def _import(name: str, root: Path) -> Any:
    if name.endswith(".py"):
        path = Path(name)
        sys.path.insert(0, str(path.parent))
        if (path.parent / "__init__.py").is_file() and path.is_relative_to(root) and path.parent != root:
            # As part of its package, so that its relative imports work.
            sys.path.pop(0)
            return import_module(".".join(path.relative_to(root).with_suffix("").parts))
        spec = spec_from_file_location(f"_{path.stem}" if path.stem in sys.modules else path.stem, path)
        assert spec is not None and spec.loader is not None
        sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
        return sys.modules[spec.name]
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        message = f'there is no module "{name}", in {root} or installed. Check the name, or set "root".'
        raise ExportError(message, "model") from error


def _described(model: Any, examples: Any) -> list[Input]:
    """Inputs like `examples`, with a dynamic batch."""
    if not isinstance(examples, Mapping):
        examples = examples if isinstance(examples, list | tuple) else [examples]
        names = [*parameters(model), *(f"input_{index}" for index in range(len(examples)))]
        examples = dict(zip(names, examples, strict=False))
    if not all(map(torch.is_tensor, examples.values())):
        raise ExportError("the example inputs must be a tensor, or a tuple or dict of tensors.", "model")
    return [
        Input(
            name,
            named_axes(name, [-1, *tensor.shape[1:]][: tensor.ndim]),
            str(tensor.dtype).removeprefix("torch."),
            # An example of all zeros says nothing about the range.
            (float(tensor.min()), float(tensor.max())) if tensor.min() != tensor.max() else None,
        )
        for name, tensor in examples.items()
    ]


def _export_script(job: Job, folder: Path) -> Job:
    extra = {"config.txt": b""}  # where Ultralytics keeps the class names
    with attempt(f"loading {job['model']}", "Save it again.", "model"):
        model = torch.jit.load(job["model"], map_location="cpu", _extra_files=extra).eval()
    inputs, order = with_options(map(Input, job["inputs"]), job), parameters(model)
    if all(entry.name in order for entry in inputs):
        inputs.sort(key=lambda entry: order.index(entry.name))
    sizes = axis_sizes(inputs, job)
    everything: dict[str, str] = {}

    def run(feeds: Any) -> Any:
        results = flatten(model(*tensors(feeds)))
        names = output_names(list(results), job)
        everything.update({own: names.get(own, own) for own in results})
        return arrays(results, names)

    result = record(inputs, sizes, run, folder)
    feeds, axes = example(inputs, sizes), {entry.name: entry.dynamic_axes for entry in inputs}
    write(model, tensors(feeds), job, folder, list(feeds), list(everything.values()), dynamic_axes=axes)
    config = json.loads(extra["config.txt"]) if extra["config.txt"].startswith(b'{"') else {}
    return {**result, "class_names": _class_names(config.get("names"))}


def _class_names(names: Any) -> list[str] | None:
    listed = list(names.values()) if isinstance(names, dict) else names
    return listed if isinstance(listed, list) and all(isinstance(name, str) for name in listed) else None
