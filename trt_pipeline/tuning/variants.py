"""A candidate as a set of changes to the recipe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trt_pipeline.records.tuning import BASE


@dataclass(frozen=True)
class Change:
    name: str
    #: Changes of one dimension exclude each other.
    dimension: str
    settings: Mapping[str, Any] = field(default_factory=dict, compare=False)
    #: Passes to add, each a mapping from its name to its options.
    passes: Sequence[Mapping[str, Any]] = field(default=(), compare=False)

    @property
    def is_build_only(self) -> bool:
        return not self.passes and all(key.startswith("build.") for key in self.settings)


#: The base has no changes.
Variant = tuple[Change, ...]


def name_of(variant: Variant) -> str:
    return "+".join(change.name for change in variant) or BASE


def settings_of(variant: Variant, surgery: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """As `--set` takes them, in order. `surgery` is the base's. A new pass goes last, but before `optimize`."""
    settings = {key: value for change in variant for key, value in change.settings.items()}
    if not (added := [step for change in variant for step in change.passes]):
        return settings
    steps = [*settings.pop("surgery", surgery)]
    last = len(steps) - 1 if steps and "optimize" in steps[-1] else len(steps)
    steps[last:last] = sorted(added, key=lambda step: "optimize" in step)
    return {"surgery": steps, **settings}
