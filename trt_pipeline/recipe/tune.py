"""The recipe's `tune` section."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, field_validator

from trt_pipeline.recipe.overrides import Changes
from trt_pipeline.records.tuning import BASE
from trt_pipeline.schema import Options


class TuneOptions(Options):
    candidates: dict[Annotated[str, Field(min_length=1)], Changes] = {}
    """Candidates of your own by name, each with recipe keys as `--set` takes them."""
    automatic: bool = True
    """Whether to try those that the model and the host suggest as well."""

    @field_validator("candidates")
    @classmethod
    def _distinct(cls, candidates: dict[str, Changes]) -> dict[str, Changes]:
        names = [BASE, *(name.casefold() for name in candidates)]
        for name, changes in candidates.items():
            if "+" in name or names.count(name.casefold()) > 1:
                raise ValueError(f'rename "{name}". Names differ in more than case, have no "+", and are not "{BASE}"')
            if not changes:
                raise ValueError(f'"{name}" changes nothing. Give it keys, such as "precision: int8"')
        return candidates
