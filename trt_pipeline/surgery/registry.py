"""The passes that a recipe can name."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.surgery.contract import Pass, PassOptions

#: Each is imported when a recipe uses it.
PASS_NAMES = tuple(module.name for module in iter_modules([Path(__file__).with_name("passes")]))


def find_pass(name: str) -> Pass[Any]:
    if name not in PASS_NAMES:
        raise InputError(f'unknown pass "{name}". {suggest(name, PASS_NAMES)}')
    found: Pass[Any] = import_module(f"{__package__}.passes.{name}").PASS
    return found


@dataclass(frozen=True)
class Step:
    """A pass with its options: one entry of a recipe's `surgery` list."""

    name: str
    options: PassOptions

    @classmethod
    def of(cls, name: str, /, **options: Any) -> Step:
        return cls(name, find_pass(name).options.model_validate(options))
