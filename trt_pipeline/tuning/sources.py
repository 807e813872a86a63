"""Where candidates come from: a recipe with its model and samples, or a bundle that holds their checked graphs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from trt_pipeline import host
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.bundle.usage import known_keys, refuse_package
from trt_pipeline.engine.backends import assumed_backend
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.nightly.resume import fingerprint
from trt_pipeline.recipe.load import load_recipe
from trt_pipeline.recipe.overrides import as_overrides
from trt_pipeline.records.tuning import BASE, Candidate, Goal
from trt_pipeline.tuning.proposals import build_changes, graph_changes
from trt_pipeline.tuning.variants import Change, Variant, name_of, settings_of
from trt_pipeline.urls import redact_values


@dataclass(frozen=True)
class Order:
    """How a suite's job makes one candidate."""

    command: Literal["run", "rebuild"]
    source: Path
    overrides: Sequence[str]
    #: Of all that goes in. A result with the same one stands.
    fingerprint: str


class FromRecipe:
    def __init__(self, path: Path, overrides: Sequence[str]) -> None:
        self._path, self._overrides, self._recipe = path, overrides, load_recipe(path, overrides)
        self.name = self._recipe.bundle_name
        self.written = redact_values(self._recipe.as_written())
        #: Classic TensorRT cannot build without a GPU.
        self.can_build = self._recipe.build.backend != "tensorrt" or host.find_gpu() is not None
        self.goal: Goal | None = None
        self.earlier: list[Candidate] = []
        self.unwritten: list[str] = []
        self.graphs: dict[str, Bundle] = {}

    def changes(self, base: Bundle, goal: Goal) -> list[Change]:
        recipe, backend = self._recipe, assumed_backend(self._recipe.build.backend)
        own = [Change(name, _dimension(settings), settings) for name, settings in recipe.tune.candidates.items()]
        if not recipe.tune.automatic:
            return own
        found = graph_changes(recipe, base, goal, backend.name if backend else "rtx")
        found += build_changes(known_keys(base, "build", BuildOptions)) if self.can_build else []
        taken = {change.name.casefold() for change in own}
        return own + [change for change in found if change.name not in taken]

    def settings(self, variant: Variant) -> dict[str, Any]:
        return settings_of(variant, self.written.get("surgery", []))

    def order(self, variant: Variant) -> Order:
        overrides = [*self._overrides, *as_overrides(self.settings(variant))]
        return Order("run", self._path, overrides, fingerprint(self._path, overrides))


class FromBundle:
    """Graphs cannot be combined here, so each stored one is a change of the same dimension."""

    def __init__(self, path: Path, overrides: Sequence[str]) -> None:
        self._bundle, self._overrides = open_bundle(path), overrides
        refuse_package(self._bundle, "tune")
        #: The overrides that `written` lacks.
        self.unwritten = list(overrides)
        manifest = self._bundle.manifest
        self.name, self.can_build = manifest.name, True
        self.written: dict[str, Any] = manifest.tuning.recipe if manifest.tuning else manifest.recipe
        self.goal = manifest.tuning.goal if manifest.tuning else None
        stored = manifest.tuning.candidates if manifest.tuning else []
        self._settings = {one.name: one.settings for one in stored}
        #: The candidates' bundles, by name. One that was never tuned is its own base.
        self.graphs = {BASE: self._bundle} | {
            one.name: open_bundle(self._bundle.file(one.bundle), check_files=False)
            for one in stored
            if one.bundle and not _sets_the_build(one)
        }
        #: Those that have no graph to build, and keep their verdicts.
        self.earlier = [one for one in stored if not one.bundle and not _sets_the_build(one)]

    def changes(self, base: Bundle, goal: Goal) -> list[Change]:
        options = self.written.get("tune") or {}
        own = [Change(name, _dimension(keys), keys) for name, keys in options.get("candidates", {}).items()]
        found = build_changes(known_keys(base, "build", BuildOptions)) if options.get("automatic", True) else []
        builds = {change.name: change for change in (*found, *own) if change.is_build_only}
        graphs = [Change(name, "graph", self._settings[name]) for name in self.graphs if name != BASE]
        return [*graphs, *builds.values()]

    def settings(self, variant: Variant) -> dict[str, Any]:
        return settings_of(variant, [])

    def order(self, variant: Variant) -> Order:
        stored = self.graphs[name_of(tuple(change for change in variant if not change.is_build_only))]
        builds = settings_of(tuple(change for change in variant if change.is_build_only), [])
        overrides, files = [*self._overrides, *as_overrides(builds)], stored.manifest.files
        graph = sorted(digest for name, digest in files.items() if name.startswith(("graphs/", "golden/")))
        return Order("rebuild", stored.path, overrides, repr([graph, overrides]))


Source = FromRecipe | FromBundle


def _dimension(settings: dict[str, Any]) -> str:
    """That of the automatic changes to the same thing, so that the two are never combined."""
    parts = next(iter(settings)).split(".")
    if parts[:2] == ["build", "optimization_level"]:
        return "level"
    return parts[1] if parts[0] in ("surgery", "build") and parts[1:] else parts[0]


def _sets_the_build(candidate: Candidate) -> bool:
    """Whether it is another candidate with options for the builder, which are tried anew on each host."""
    keys = list(candidate.settings)
    builds = [key for key in keys if key.startswith("build.")]
    return bool(builds) and (builds == keys or "+" in candidate.name)
