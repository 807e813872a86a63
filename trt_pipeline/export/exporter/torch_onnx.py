"""From any PyTorch module to ONNX, through either of PyTorch's exporters."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .job import ExportError, Job, attempt
from .signature import Arrays, Input, Sizes, axis_sizes, chosen, example, record, running

#: The oldest that each exporter writes LayerNormalization in.
OPSETS = {"dynamo": 18, "torchscript": 17}


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """The model with tensors for arguments and a tuple of tensors for a result, as ONNX has it."""

    def __init__(self, model: Any, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs
        self.by_keyword = set(inputs) <= set(parameters(model))

    def results(self, *tensors: Any) -> dict[str, Any]:
        if self.by_keyword:
            return flatten(self.model(**dict(zip(self.inputs, tensors, strict=True))))
        return flatten(self.model(*tensors))

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        results = self.results(*tensors)
        return tuple(results[name] for name in self.outputs)


def parameters(model: Any) -> list[str]:
    """The names of the arguments that can be given to `model` by keyword."""
    if isinstance(model, torch.jit.ScriptModule):
        return [argument.name for argument in model.forward.schema.arguments[1:]]
    found = inspect.signature(model.forward).parameters.values()
    return [each.name for each in found if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def flatten(result: Any, name: str = "") -> dict[str, Any]:
    """Every tensor in `result`, named after the keys and positions that lead to it."""
    if isinstance(result, torch.Tensor):
        return {name or "output": result}
    if isinstance(result, Mapping):
        items = list(result.items())
    elif dataclasses.is_dataclass(result):
        items = [(field.name, getattr(result, field.name)) for field in dataclasses.fields(result)]
    elif hasattr(result, "_fields"):
        items = list(zip(result._fields, result, strict=True))
    elif isinstance(result, list | tuple):
        items, name = list(enumerate(result)), name or "output"
    else:
        return {}
    found = {}
    for key, value in items:
        found.update(flatten(value, f"{name}_{key}" if name else str(key)))
    return found


def output_names(found: Sequence[str], job: Job) -> dict[str, str]:
    """The outputs to keep, from their own names to the graph's. Unnamed ones are named in order."""
    if not found:
        raise ExportError("the model returns no tensor. Return tensors, or a tuple or dict of them.", "model")
    wanted = job["outputs"]
    unnamed = all(name == "output" or name.startswith("output_") for name in found)
    if unnamed and len(wanted) <= len(found) and not set(wanted) <= set(found):
        return dict(zip(found, wanted, strict=False))
    return {name: name for name in chosen(found, job)}


def tensors(arrays: Arrays) -> tuple[Any, ...]:
    # Copies, as a model may write into its input.
    return tuple(torch.tensor(array) for array in arrays.values())


def arrays(results: Mapping[str, Any], names: Mapping[str, str]) -> Arrays:
    return {name: results[own].detach().numpy() for own, name in names.items()}


def export_module(model: Any, inputs: Sequence[Input], job: Job, folder: Path, suggested: Sizes | None = None) -> Job:
    torch.backends.mha.set_fastpath_enabled(False)  # its fused operators have no ONNX form
    sizes = axis_sizes(inputs, job, suggested)
    feeds = example(inputs, sizes)
    flat: Any = _Flat(model.cpu().eval().requires_grad_(False), list(feeds), ())
    flat.eval()
    with running("the size to trace", feeds):
        found = list(flat.results(*tensors(feeds)))
    names = output_names(found, job)
    flat.outputs = list(names)
    result = record(inputs, sizes, lambda batch: arrays(flat.results(*tensors(batch)), names), folder)

    if job["exporter"] == "dynamo":
        shapes = (tuple(entry.dynamic_axes or None for entry in inputs),) if sizes else None
        write(flat, tensors(feeds), job, folder, list(feeds), list(names.values()), dynamic_shapes=shapes)
    else:
        axes = {entry.name: entry.dynamic_axes for entry in inputs}
        write(flat, tensors(feeds), job, folder, list(feeds), list(names.values()), dynamic_axes=axes)
    return result


def write(model: Any, args: Any, job: Job, folder: Path, inputs: list[str], outputs: list[str], **options: Any) -> None:
    exporter = job["exporter"]
    if shared := set(inputs) & set(outputs):
        raise ExportError(f'"{min(shared)}" names both an input and an output. Rename the input.', "inputs")
    advice = "Change that part of the model."
    if job.get("form", "factory") == "factory":
        advice = f'Try "exporter: {next(name for name in OPSETS if name != exporter)}", or fixed shapes.'
    with attempt(f"PyTorch's {exporter} exporter", advice, "exporter"):
        torch.onnx.export(
            model,
            args,
            str(folder / "model.onnx"),
            input_names=inputs,
            output_names=outputs,
            opset_version=job["opset"] or OPSETS[exporter],
            dynamo=exporter == "dynamo",
            **options,
        )
