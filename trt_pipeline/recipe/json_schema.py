"""The recipe's JSON Schema, for editors."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core.core_schema import ModelSchema

from trt_pipeline.recipe.model import Recipe
from trt_pipeline.surgery.registry import PASS_NAMES, find_pass


class _WithShorthands(GenerateJsonSchema):
    """Pydantic cannot see the short forms that a `before` validator takes, so such a section may be any scalar
    or list too. The editor then helps with the long form without flagging the short one."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        if _has_shorthand(schema["cls"]):
            described["type"] = ["object", "string", "number", "array"]
        return described


def _has_shorthand(model: type[BaseModel]) -> bool:
    validators = model.__pydantic_decorators__.model_validators
    return model is not Recipe and sum(entry.info.mode == "before" for entry in validators.values()) > 1


def recipe_schema() -> dict[str, Any]:
    passes = {name: find_pass(name).options for name in PASS_NAMES}
    models: list[type[BaseModel]] = [Recipe, *passes.values()]
    references, document = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_WithShorthands
    )
    recipe = document["$defs"].pop("Recipe")
    by_name = {name: {"anyOf": [references[model, "validation"], {"type": "null"}]} for name, model in passes.items()}
    entry = {"type": "object", "properties": by_name, "additionalProperties": False, "maxProperties": 1}
    recipe["properties"]["surgery"]["items"] = {"anyOf": [{"enum": list(PASS_NAMES)}, entry]}
    return {**recipe, "$defs": document["$defs"]}
