"""The names of a model's classes, from its metadata."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping
from typing import Any

#: `names` is what Ultralytics writes, as a Python literal; `id2label` is from Hugging Face.
_KEYS = ("names", "id2label")
_MAX_CHARACTERS = 4 << 20
_MAX_CLASSES = 1 << 20


def class_names(metadata: Mapping[str, str]) -> list[str] | None:
    """Names by class index, or `None` if the metadata has none that can be read."""
    return next((names for key in _KEYS if (names := _as_names(literal(metadata.get(key, ""))))), None)


def literal(text: str) -> Any:
    """A metadata value that is JSON or a Python literal, or `None` if it is neither."""
    for parse in (json.loads, ast.literal_eval) if len(text) <= _MAX_CHARACTERS else ():
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _as_names(value: Any) -> list[str] | None:
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict) or not value:
        return None
    if not all(str(key).isdecimal() and len(str(key)) < 9 for key in value):
        return None
    names = {int(key): name for key, name in value.items()}
    if max(names) >= _MAX_CLASSES or not all(isinstance(name, str | int) for name in names.values()):
        return None
    return [str(names.get(index, index)) for index in range(max(names) + 1)]
