"""The recipe's `class_names`: a list, a mapping from index to name, or a file with one to a line."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.data_yaml import DataYaml, is_data_yaml
from trt_pipeline.schema import resolve_path


def _names(value: Any, info: ValidationInfo) -> Any:
    """A file is read here, so that the manifest's copy of the recipe has the names themselves."""
    if isinstance(value, dict):
        by_index = {str(index): name for index, name in value.items()}
        if missing := [index for index in range(len(value)) if str(index) not in by_index]:
            raise ValueError(f"class {missing[0]} has no name. Number the classes from 0, with no gaps")
        return [by_index[str(index)] for index in range(len(value))]
    if not isinstance(value, str | Path):
        return value
    path = resolve_path(Path(value), info)
    if is_data_yaml(path):
        try:
            return DataYaml.read(path).names
        except InputError as error:
            raise ValueError(str(error).rstrip(".")) from error
    try:
        names = [line.strip() for line in path.read_text(encoding="utf-8-sig").strip().split("\n")]
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}. Give a list, or a file of names") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8") from error
    if "" in names:
        raise ValueError(f"class {names.index('')} in {path} is an empty line. Name it, or remove the line")
    return names


ClassNames = Annotated[
    list[str], Field(min_length=1), BeforeValidator(_names, json_schema_input_type=list[str] | dict[str, str] | str)
]
