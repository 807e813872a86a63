"""Recipe lines for a user to paste."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_KEYWORDS = ("false", "inf", "nan", "no", "null", "off", "on", "true", "yes")


def flow(value: Any) -> str:
    """YAML on one line, with quotes only where a reader of any YAML version could need them."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str) and re.fullmatch(r"([A-Za-z_/]|\.+/|\d+/)[\w./-]*", value):
        return json.dumps(value) if value.lower() in _KEYWORDS else value
    return json.dumps(value, ensure_ascii=False)


def shortest(value: float) -> float:
    """0.45 rather than 0.44999998807907104."""
    return float(str(np.float32(value)))


def step_entry(name: str, options: Mapping[str, Any] | None = None) -> str:
    return f"{name}: {flow(options)}" if options else name


def recipe_lines(name: str, options: Mapping[str, Any] | None = None) -> str:
    """A `surgery` list with this one step, on lines of its own."""
    return f"\n  surgery:\n    - {step_entry(name, options)}"
