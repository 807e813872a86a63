"""Export the fusion survey's models, with random weights, and count their norms and attentions.

    python -m benchmarks.fusion_export FOLDER [PATTERN]...

Needs torch, timm, transformers and onnxscript. Each `<family>.<exporter>.<attention>.onnx` gets an `.npz` of
inputs and a `.json` of true counts. The counts come from running the PyTorch modules, never from the graph.
"""

from __future__ import annotations

import argparse
import itertools
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from benchmarks.fusion_families import HELD_OUT, STUDIED, Family

#: TorchScript spells norms out below opset 17, and dynamo writes `Attention` nodes from opset 23.
VARIANTS = [
    ("torchscript", "eager", 14),
    ("torchscript", "sdpa", 17),
    ("dynamo", "eager", 18),
    ("dynamo", "sdpa", 20),
    ("dynamo23", "sdpa", 23),
]
WITH_OPSET_23 = {"vit", "swin", "bert", "llama", "t5", "qwen3", "bart", "dinov2", "falcon"}


class Census(TorchFunctionMode):
    """Counts the norm modules, and the softmaxes within attention modules, that the output depends on."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter(norms=0, attentions=0)
        self.depth = 0
        for module in model.modules():
            lineage = " ".join(kind.__name__ for kind in type(module).__mro__)
            if re.search("LayerNorm|RMSNorm|RmsNorm", lineage) and not list(module.children()):
                module.register_forward_hook(lambda _, inputs, output: self.count("norms", output))
            elif re.search("Attention|Attn|XCA", lineage):
                module.register_forward_pre_hook(lambda *_: self.descend(1))
                module.register_forward_hook(lambda *_: self.descend(-1))

    def descend(self, step: int) -> None:
        self.depth += step

    def count(self, kind: str, output: torch.Tensor) -> None:
        # A gradient arrives only if the model's output depends on this one.
        output.register_hook(lambda gradient: self.counts.update([kind]))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.__name__ == "multi_head_attention_forward":
            self.count("attentions", result[0])
        elif func.__name__ == "scaled_dot_product_attention" or (func.__name__ == "softmax" and self.depth):
            self.count("attentions", result)
        return result


def build(family: Family, attention: str) -> torch.nn.Module:
    """Initial weights have unit scales and zero biases, which would hide a rewrite that dropped them."""
    torch.manual_seed(0)
    model = family.build(attention).eval()
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * (weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.2)
    return model


def export(family: Family, exporter: str, attention: str, opset: int, path: Path) -> dict[str, int]:
    torch.manual_seed(0)
    inputs = family.inputs()
    counted = build(family, attention)
    with Census(counted) as census:
        output = counted(*inputs.values())
    output.sum().backward()

    axes = {name: {0: "batch"} for name in inputs}
    for name in inputs if family.any_length else ():
        axes[name][1] = "target_length" if name.startswith("decoder") else "length"
    options: dict[str, Any] = {"dynamo": False, "dynamic_axes": axes}
    model = build(family, attention).requires_grad_(False)
    if exporter != "torchscript":
        shapes = tuple(axes.values())
        options = {"dynamic_shapes": (shapes,) if hasattr(model, "names") else shapes, "external_data": False}
    arguments = tuple(inputs.values())
    torch.onnx.export(model, arguments, path, input_names=list(inputs), opset_version=opset, **options)
    np.savez(path.with_suffix(".npz"), **{name: value.numpy() for name, value in inputs.items()})
    return dict(census.counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help='which files to write, in order, such as "bert.*"')
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    families = STUDIED | HELD_OUT
    for pattern, name in itertools.product(arguments.patterns, families):
        for exporter, attention, opset in VARIANTS:
            path = arguments.folder / f"{name}.{exporter}.{attention}.onnx"
            if not path.match(pattern):
                continue
            if path.with_suffix(".json").exists() or (opset == 23 and name not in WITH_OPSET_23):
                continue
            try:
                counts = export(families[name], exporter, attention, opset, path)
            except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
                print(f"{path.name}: cannot be exported: {str(error)[:200]!r}", flush=True)
            else:
                path.with_suffix(".json").write_text(json.dumps(counts | {"held_out": name in HELD_OUT}))
                print(f"{path.name}: {counts}", flush=True)


if __name__ == "__main__":
    main()
