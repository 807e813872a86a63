"""The passes that a recipe can name."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.surgery.contract import Pass, PassOptions

#: Each is the name of a module in this package, imported when a recipe uses it.
PASS_NAMES = (
    "yolo_split",
    "nms",
    "combined_nms",
    "convert_nms",
    "fuse_layer_norm",
    "fuse_attention",
    "dynamic_batch",
    "normalize_input",
    "prune",
    "rename",
    "set_input_shapes",
    "infer_shapes",
    "simplify",
)


def find_pass(name: str) -> Pass[Any]:
    if name not in PASS_NAMES:
        raise InputError(f'unknown pass "{name}". {suggest(name, PASS_NAMES)}')
    found: Pass[Any] = import_module(f"{__package__}.{name}").PASS
    return found


@dataclass(frozen=True)
class Step:
    """A pass with its options: one entry of a recipe's `surgery` list."""

    name: str
    options: PassOptions

    @classmethod
    def of(cls, name: str, /, **options: Any) -> Step:
        return cls(name, find_pass(name).options.model_validate(options))
