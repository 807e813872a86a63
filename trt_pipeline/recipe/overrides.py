"""`--set KEY=VALUE`: changing a recipe from the command line."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, JsonValue

from trt_pipeline.errors import InputError, quoted, suggest
from trt_pipeline.inputs.registry import FILE_KINDS
from trt_pipeline.recipe.document import Document, parse_document
from trt_pipeline.urls import redact_values

#: Recipe keys as `--set` takes them, with their values.
Changes = Annotated[dict[str, JsonValue], BeforeValidator(lambda value: {} if value is None else value)]


def as_overrides(changes: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in changes.items()]


def apply_override(document: Document, assignment: str) -> None:
    """Apply `KEY=VALUE`. In KEY, an entry of a list is picked by its index or, for a pass, by its name."""
    dotted, equals, text = assignment.partition("=")
    label = f"--set {redact_values(dotted)}{equals}{redact_values(text)}"
    if not equals or not dotted.strip():
        raise InputError(f"{label}: expected KEY=VALUE, such as batch.max=16.")
    parts = re.sub(r"\[(\d+)\]", r".\1", dotted.strip()).split(".")
    key: list[str | int] = []
    document.data = _assign(document.data, parts, parse_document(text, label).data, key, label)
    document.places = {known: place for known, place in document.places.items() if list(known[: len(key)]) != key}
    for length in range(1, len(key)):
        document.places.setdefault(tuple(key[:length]), label)
    document.places[tuple(key)] = label


def _assign(node: Any, parts: list[str], value: Any, key: list[str | int], label: str) -> Any:
    """`node` with `value` at `parts`. The path taken is appended to `key`."""
    if not parts:
        return value
    part, rest = parts[0], parts[1:]
    if isinstance(node, list):
        names = [next(iter(item), "") if isinstance(item, dict) else str(item) for item in node]
        if part.isdecimal() and int(part) < len(node):
            index = int(part)
        elif names.count(part) == 1:
            index, rest = names.index(part), parts
        else:
            raise InputError(f'{label}: "{part}" is not one entry of {quoted(names)}. {suggest(part, names)}')
        key.append(index)
        entry = node[index]
        if key[0] == "surgery" and len(key) == 2 and rest:
            entry = {entry: {}} if isinstance(entry, str) else entry
            rest = rest if rest[0] == names[index] else [names[index], *rest]
        return [*node[:index], _assign(entry, rest, value, key, label), *node[index + 1 :]]
    mapping = node if isinstance(node, dict) else _long_form(node, key, part)
    key.append(part)
    return {**mapping, part: _assign(mapping.get(part), rest, value, key, label)}


def _long_form(shorthand: Any, key: list[str | int], part: str) -> dict[str, Any]:
    if shorthand == "noise" and key == ["samples"] and part not in (*FILE_KINDS, "npz"):
        return {"noise": True}
    if shorthand is not None and key == ["precision"]:
        return {"type": shorthand}
    if shorthand is not None and key == ["batch"]:
        return dict.fromkeys(("min", "opt", "max"), shorthand)
    return {}
