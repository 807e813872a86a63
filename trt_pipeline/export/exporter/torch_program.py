"""A `.pt2` program from `torch.export`, which brings its own shapes and their ranges."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from .job import ExportError, Job, attempt
from .signature import BATCH, Input, Sizes, with_options
from .torch_onnx import export_module
from .torch_weights import require_safe_torch


class _Loaded(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self.call = module, call

    def forward(self, *tensors: Any) -> Any:
        return self.call(*tensors)

    def train(self, mode: bool = True) -> _Loaded:
        """A program's mode was fixed when it was exported, and it refuses to be asked."""
        self.training = mode
        return self


def export_program(job: Job, folder: Path) -> Job:
    if job["exporter"] != "dynamo":
        raise ExportError('only the dynamo exporter takes a .pt2 program. Remove "exporter".', "exporter")
    if any(entry["shape"] is not None or entry["dtype"] for entry in job["inputs"].values()):
        raise ExportError(
            "a .pt2 program's shapes and types were fixed by torch.export. "
            "Export it again with dynamic_shapes, or use the dynamic_batch pass.",
            "inputs",
        )
    require_safe_torch()
    # torch.export.load asks for full unpickling in places, and this overrides it.
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"
    advice = "Save it again with this version of PyTorch, and with nothing but tensors in it."
    with attempt(f"loading {job['model']}", advice, "model"):
        program = move_to_device_pass(torch.export.load(job["model"]), "cpu")
        module = program.module()

    values = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    arguments = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    declared, suggested = _inputs(
        {each.name: values[each.name] for each in arguments if torch.is_tensor(values[each.name])},
        program.range_constraints,
    )
    names = [entry.name for entry in declared]

    def call(*tensors: Any) -> Any:
        given = iter(tensors)
        leaves = [next(given) if each.name in names else each.value for each in arguments]
        args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        return module(*args, **kwargs)

    # Traced again, as the ONNX exporter fails on a loaded program with a size such as 32*k.
    return export_module(_Loaded(module, call), with_options(declared, job), job, folder, suggested)


def _inputs(examples: dict[str, Any], ranges: dict[Any, Any]) -> tuple[list[Input], Sizes]:
    """The inputs, and two sizes for each dynamic axis that the program's constraints allow."""
    names: dict[Any, str] = {}
    for name, tensor in examples.items():
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                is_batch = axis == 0 and BATCH not in names.values()
                names.setdefault(size.node.expr, BATCH if is_batch else f"{name}_{axis}")
    pairs = {}
    for symbol in {symbol for expression in names for symbol in expression.free_symbols}:
        low, high = max(int(ranges[symbol].lower), 1), ranges[symbol].upper
        # A size may be a multiple of its symbol, such as 32*k, and then the symbol is small.
        wanted = (1, 3) if names.get(symbol) == BATCH else (32, 64) if symbol in names else (2, 4)
        first = int(min(max(wanted[0], low), high))
        second = int(min(max(wanted[1], first + 2), high))
        pairs[symbol] = (first, second) if first != second else (low, second)
    sizes = {
        name: [int(expression.subs({symbol: pair[index] for symbol, pair in pairs.items()})) for index in (0, 1)]
        for expression, name in names.items()
    }

    def size_of(size: Any) -> int | str:
        return names.get(size.node.expr) or int(size) if isinstance(size, torch.SymInt) else int(size)

    return [
        Input(name, tuple(map(size_of, tensor.shape)), str(tensor.dtype).removeprefix("torch."))
        for name, tensor in examples.items()
    ], sizes
