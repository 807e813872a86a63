"""Options whose main mapping may be written in the place of the options themselves."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import ConfigDict, model_validator

from trt_pipeline.surgery.contract import PassOptions


class MappingOptions(PassOptions):
    """Reads `rename: {old: new}` as `rename: {names: {old: new}}`."""

    model_config = ConfigDict(json_schema_extra={"additionalProperties": True})

    #: The field that takes every key that is not itself an option.
    main_field: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _gather(cls, data: Any) -> Any:
        if not isinstance(data, dict) or isinstance(data.get(cls.main_field), dict):
            return data
        options = {key: data[key] for key in data if key in cls.model_fields and key != cls.main_field}
        return {**options, cls.main_field: {str(key): data[key] for key in data if key not in options}}
