"""Filling the templates. Every value is escaped, since names come from other people's models."""

from __future__ import annotations

import functools
import json
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pydantic import JsonValue

from trt_pipeline.shapes import format_shape
from trt_pipeline.text import counted, format_bytes, format_number, printable


def render(template: str, **values: object) -> str:
    return printable(_environment().get_template(template).render(values))


def _in_words(value: JsonValue, nested: bool = False) -> str:
    """A pass's finding as people would write it, and empty if it says nothing."""
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.6g}"
        case dict():
            parts = [f"{key} {text}" for key, item in value.items() if (text := _in_words(item, True))]
        case list():
            parts = [_in_words(item, True) or "none" for item in value]
        case _:
            return str(value)
    return f"({', '.join(parts)})" if nested and len(parts) > 1 else ", ".join(parts)


@functools.cache
def _environment() -> Environment:
    folder = Path(__file__).with_name("templates")
    environment = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a process renders one page, so compiling is most of the cost
    )
    environment.globals["style"] = Markup((folder / "style.css").read_text(encoding="utf-8"))
    environment.filters |= {
        "number": format_number,
        "bytes": format_bytes,
        "shape": format_shape,
        "counted": counted,
        "moment": lambda iso: iso.replace("T", " ").replace("+00:00", " UTC"),
        "percent": "{:.1%}".format,
        "words": _in_words,
        "json": functools.partial(json.dumps, indent=2, ensure_ascii=False),
    }
    return environment
