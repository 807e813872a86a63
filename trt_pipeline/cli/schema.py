"""`schema`."""

from __future__ import annotations

import json
from typing import Annotated, Literal

import typer


def schema(document: Annotated[Literal["recipe", "suite", "manifest"], typer.Argument()]) -> None:
    """Print a JSON Schema, for editors and for services that read bundles."""
    from trt_pipeline.bundle.manifest import Manifest
    from trt_pipeline.nightly.suite_file import Suite
    from trt_pipeline.recipe.json_schema import recipe_schema

    body = recipe_schema() if document == "recipe" else (Suite if document == "suite" else Manifest).model_json_schema()
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **body}, indent=1))
