"""How to feed a bundle and read its outputs, from the bundle alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.errors import InputError
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.registry import FILE_KINDS
from trt_pipeline.recipe.document import Document
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.recipe.profiles import resolve_profiles
from trt_pipeline.schema import Options
from trt_pipeline.shapes import Profile
from trt_pipeline.tasks.outputs import tasks_of
from trt_pipeline.tasks.task import Task

FINAL_GRAPH = "graphs/precision.onnx"


def refuse_package(bundle: Bundle, purpose: str) -> None:
    if bundle.manifest.package:
        raise InputError(
            f"{bundle.path} is a package, which has no graph or samples to {purpose}. "
            "Name the bundle that it was made from."
        )


def require_checked(bundle: Bundle, purpose: str) -> None:
    refuse_package(bundle, purpose)
    manifest = bundle.manifest
    if manifest.stages["check"].status != "passed" or FINAL_GRAPH not in manifest.files:
        raise InputError(
            f"{bundle.path} has no graph that passed check, so there is nothing to {purpose}. "
            "Run its recipe at least through the check stage."
        )


def bundle_inputs(bundle: Bundle) -> ModelInputs:
    """How the user's files become the bundle's inputs."""
    manifest, stated = bundle.manifest, sample_settings(bundle)
    if manifest.tokenization:
        bundle.file(manifest.tokenization.tokenizer)  # which must not lead out of the bundle
        stated["tokenizer"] = bundle.path.absolute()
    options = Document(str(bundle.path), stated).validate(SampleOptions, bundle.path)
    return ModelInputs(bundle.signature, options, tokenization=manifest.tokenization)


def sample_settings(bundle: Bundle) -> dict[str, Any]:
    """The recipe's keys that say how a file is read, without those that name the samples."""
    stated = known_keys(bundle, "samples", SampleOptions)
    return {key: value for key, value in stated.items() if key not in (*FILE_KINDS, "npz", "kinds", "tokenizer")}


def bundle_tasks(bundle: Bundle) -> list[Task]:
    """Empty for a bundle that was not checked."""
    return tasks_of(bundle.manifest.signature) if bundle.manifest.signature else []


def bundle_profiles(bundle: Bundle) -> Sequence[Profile]:
    if engine := bundle.manifest.engine:
        return engine.profiles
    recipe = Document(str(bundle.path), stored_ranges(bundle)).validate(Recipe, bundle.path)
    return resolve_profiles(bundle.signature.inputs, recipe.batch, recipe.profiles)


def known_keys(bundle: Bundle, section: str, options: type[Options]) -> dict[str, Any]:
    """A section of the stored recipe, without any keys that only a later release knows."""
    stored = bundle.manifest.recipe.get(section)
    return {k: v for k, v in stored.items() if k in options.model_fields} if isinstance(stored, dict) else {}


def stored_ranges(bundle: Bundle) -> dict[str, object]:
    """A recipe for the final graph at its shapes."""
    ranges = {name: bundle.manifest.recipe.get(name) for name in ("batch", "profiles")}
    return {"name": bundle.manifest.name, "source": {"onnx": str(bundle.path / FINAL_GRAPH)}, **ranges}
