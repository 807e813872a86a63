"""Base classes for what users write (options) and what we write (records)."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError

from trt_pipeline.errors import suggest
from trt_pipeline.urls import is_url


class Options(BaseModel):
    """A section of a recipe. A docstring under a field becomes its help in the JSON Schema."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,  # it may be a signed URL
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                context = {"key": str(key), "hint": suggest(str(key), known)}
                raise PydanticCustomError("unknown_key", 'unknown key "{key}". {hint}', context)
            if isinstance(data[key], bool) and _is_number(cls.model_fields.get(key)):
                raise ValueError(f"{key} should be a number, not {str(data[key]).lower()}")
        return data


def _is_number(field: FieldInfo | None) -> bool:
    """Pydantic would take `true` for 1."""

    def leaves(annotation: Any) -> set[Any]:
        arguments = get_args(annotation)[: 1 if get_origin(annotation) is Annotated else None]
        return set().union(*map(leaves, arguments)) if arguments else {annotation}

    return field is not None and leaves(field.annotation) <= {int, float, type(None)}


class Record(BaseModel):
    """A part of a stored file. Unknown fields are kept, so adding one needs no new format version."""

    model_config = ConfigDict(frozen=True, extra="allow", use_attribute_docstrings=True, defer_build=True)


def resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Anchor `path` at the folder given as the validation context's `base`, else at the working directory."""
    base = Path((info.context or {}).get("base", "."))
    if "\0" in str(path):
        raise ValueError("a path cannot contain a NUL character")
    if is_url(path.as_posix()):
        raise ValueError("this takes a local path, not a URL. Download the file, and name the copy")
    # Unlike `Path.expanduser`, this leaves a name such as "~backup" alone rather than raising.
    return (base / os.path.expanduser(path)).absolute()  # noqa: PTH111


#: A path that is written relative to the recipe.
RecipePath = Annotated[Path, AfterValidator(resolve_path)]

#: Annotate a `Literal` with this to take `FP16` for `fp16`.
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


#: Annotate a list with this to take one item for a list of it.
OneOrMore = BeforeValidator(lambda value: value if value is None or isinstance(value, list | tuple) else [value])
