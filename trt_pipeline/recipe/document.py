"""YAML as people write it, with the line of every key kept for error messages.

Scalars follow YAML 1.2: `1e-3` is a number, while `no`, `010` and `12:30` are text. No library is used for them, as
each takes `010` or `1_000` for a number, which would change the tensor names and checksums in existing recipes.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from trt_pipeline.errors import InputError, RecipeKey
from trt_pipeline.storage import require_utf8
from trt_pipeline.urls import redact_values

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
#: Counted after aliases are expanded.
MAX_VALUES = 100_000

_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,17})", re.ASCII)
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d{1,3})?|\d{1,18}[eE][-+]?\d{1,3})", re.ASCII)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_HINTS = {
    "\t": "Indent with spaces, not tabs.",
    "\N{NO-BREAK SPACE}": "This line or the one before has a no-break space. Type an ordinary one.",
    "```": "Remove the Markdown fence around the recipe.",
}

ModelT = TypeVar("ModelT", bound=BaseModel)


@dataclass
class Document:
    label: str
    data: Any = None
    places: dict[RecipeKey, str] = field(default_factory=dict)

    def locate(self, key: Iterable[str | int]) -> str:
        """`file:line` of `key`, or of the nearest enclosing key that is written down."""
        path: RecipeKey = ()
        for part in key:
            if (*path, part) in self.places:
                path = (*path, part)
            elif inner := [known for known in self.places if known[:-2] == path and known[-1:] == (part,)]:
                path = inner[0]  # errors in a pass's options leave out the pass's name
        return self.places.get(path, self.label)

    def validate(self, model: type[ModelT], base: Path) -> ModelT:
        """The data as a `model` whose paths are relative to `base`, or one error for the first mistake."""
        require_utf8(base.absolute())
        try:
            return model.model_validate(self.data, context={"base": base})
        except ValidationError as error:
            raise InputError(self._explain(error)) from error

    def _explain(self, error: ValidationError) -> str:
        # A union reports each of its branches. The one that got furthest is the one that was meant.
        problems = error.errors()
        related = [problem for problem in problems if problem["loc"][:1] == problems[0]["loc"][:1]]
        problem = max(related, key=lambda problem: problem["type"] in ("unknown_key", "value_error"))
        key = tuple(part for part in problem["loc"] if isinstance(part, int) or re.fullmatch(r"[^\[\]]+", part))
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if problem["type"] == "unknown_key":
            return f"{self.locate((*key, problem.get('ctx', {})['key']))}: {message}"
        if problem["type"] == "missing":
            message, key = f'the key "{key[-1]}" is required', key[:-1]
        elif problem["type"] in ("model_type", "dict_type"):
            message = f"should be a mapping of keys to values, not {_abridge(problem['input'])}"
        elif problem["type"] != "value_error":
            message += f", not {_abridge(problem['input'])}"
        subject = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")
        return f"{self.locate(key)}: {subject}{': ' if subject else ''}{message.rstrip('.?')}" + (
            "?" if message.endswith("?") else "."
        )


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if path.suffix.lower() == ".onnx":
        command = f"trt-pipeline init {shlex.quote(str(path))}"
        raise InputError(f"{path} is a model, not a recipe. This writes a recipe for it: {command}")
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB, so it is not a recipe.")
    try:
        text = raw.decode(json.detect_encoding(raw))  # YAML and JSON tell their encodings apart in the same way
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is neither UTF-8 nor UTF-16 text. Save it as UTF-8.") from error
    return parse_document(text, str(path))


def parse_document(text: str, label: str) -> Document:
    document = Document(label)
    try:
        _require_shallow(text, label)
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        nearby = "\n".join(text.split("\n")[max(line - 2, 0) : line])
        advice = next((hint for sign, hint in _HINTS.items() if sign in nearby), "Check indentation and quotes.")
        raise InputError(f"{label}:{line}: invalid YAML: {error.problem}. {advice}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{label}: invalid YAML: {str(error).splitlines()[0]}.") from error
    if root is not None:
        document.data = _Converter(document).convert(root, ())
    return document


def dump_document(data: Any) -> str:
    """YAML that `parse_document` reads back as `data`."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: yaml.SafeDumper, value: str) -> yaml.ScalarNode:
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, None if _scalar(value) == value else '"')

    Dumper.add_representer(str, text)
    return yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def _require_shallow(text: str, label: str) -> None:
    """PyYAML's composer recurses, so depth is measured on the event stream first."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(f"{label}:{line}: values are nested more than {MAX_DEPTH} deep.")


@dataclass
class _Converter:
    document: Document
    values: int = 0

    def convert(self, node: yaml.Node, key: RecipeKey) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or len(key) > MAX_DEPTH:
            raise InputError(
                f"{self._place(node)}: aliases expand to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels. "
                "Write the values out."
            )
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            self.document.places.update({(*key, index): self._place(item) for index, item in enumerate(node.value)})
            return [self.convert(item, (*key, index)) for index, item in enumerate(node.value)]
        mapping: dict[str, Any] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise InputError(f"{self._place(name)}: a key must be plain text.")
            if name.value in mapping:
                first = self.document.places[(*key, name.value)].rpartition(":")[2]
                raise InputError(f'{self._place(name)}: duplicate key "{name.value}", first on line {first}. Keep one.')
            self.document.places[(*key, name.value)] = self._place(name)
            mapping[name.value] = self.convert(value, (*key, name.value))
        merged = mapping.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise InputError(f"{self._place(node)}: only mappings can be merged with <<.")
            mapping = defaults | mapping
        return mapping

    def _place(self, node: yaml.Node) -> str:
        return f"{self.document.label}:{node.start_mark.line + 1}"


def _scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _WORDS.get(text.lower(), text)


def _abridge(value: Any) -> str:
    text = "nothing" if value is None else repr(redact_values(value))
    return text if len(text) <= 60 else f"{text[:57]}..."
