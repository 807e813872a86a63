"""`init`."""

from __future__ import annotations

import json
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trt_pipeline.errors import CheckFailed, InputError

if TYPE_CHECKING:
    from trt_pipeline.graph.model import Model


def init(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="An ONNX file, a timm name, or a Hugging Face repository (owner/name) or folder."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="RECIPE", help="The recipe. [default: <model>.yaml]")
    ] = None,
    samples: Annotated[
        Path | None,
        typer.Option(
            "--samples",
            metavar="PATH",
            help="A folder of images or sound files, an npz file, or a file of sentences. FP16 needs them.",
        ),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set a key under samples or build, as in samples.scale=1."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a recipe that is already there.")] = False,
) -> None:
    """Write a commented recipe that fits a model."""
    from trt_pipeline.engine.backends import assumed_backend
    from trt_pipeline.export.naming import first_options, named_source
    from trt_pipeline.export.options import SourceOptions
    from trt_pipeline.inputs.registry import names_samples
    from trt_pipeline.pipeline.rehearsal import rehearse
    from trt_pipeline.recipe.document import parse_document
    from trt_pipeline.recipe.model import Recipe
    from trt_pipeline.signature.proposals import propose_frames
    from trt_pipeline.starter.plan import plan_recipe
    from trt_pipeline.starter.text import NamedSource, recipe_text
    from trt_pipeline.storage import write_text

    kind, location = named_source(model)
    local = kind == "onnx" and isinstance(location, Path)
    name = Path(location).stem if local else SourceOptions.model_validate({kind: location}).default_name
    recipe = output or Path(f"{name}.yaml")
    if samples and not samples.exists():
        raise InputError(f"{samples} does not exist. Name a folder of images, an npz file or a file of sentences.")
    stated = _stated(samples, overrides or [], recipe)

    def parsed(text: str) -> Recipe:
        return parse_document(text, "init").validate(Recipe, recipe.parent.resolve())

    def stated_options() -> Recipe:
        return parsed(json.dumps({"source": {"onnx": "model.onnx"}, **stated}, ensure_ascii=False))

    options = stated_options()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        loaded, files = _load(Path(location)) if local else (None, [])
        _require_free(recipe, [*files, *filter(None, [samples])], force=force)
        keys, why = first_options(kind, location)
        loaded = loaded or _export(kind, location, keys, Path(scratch, "bundle"))
        if options.samples.audio and not options.samples.sample_rate:
            stated["samples"] |= {
                key: value for key, value in propose_frames(loaded).items() if key not in stated["samples"]
            }
            options = stated_options()
        recipe.parent.mkdir(parents=True, exist_ok=True)  # the recipe's paths lead through it
        backend, source = (
            assumed_backend(options.build.backend),
            NamedSource(kind, location, loaded.metadata, keys, why),
        )
        try:
            plan = plan_recipe(loaded, backend, options.samples, own_plugins=bool(options.build.plugins))
            signature = rehearse(parsed(recipe_text(plan, source, recipe, stated)))
        except InputError as error:
            if error.key[:1] != ("samples",):
                raise
            raise InputError(f"{error}\nTo set a key under samples here, pass --set samples.KEY=VALUE.") from error
    write_text(recipe, recipe_text(replace(plan, signature=signature), source, recipe, stated))
    if why:
        print(f"source: {why}")
    for suggestion in plan.suggestions:
        if suggestion.why:
            print(f"{suggestion.name}{'' if suggestion.active else ' (left out)'}: {suggestion.why}")
    if plan.why_fp32:
        print(f"precision: fp32. {plan.why_fp32}")
    lacks_samples = signature.detections and not names_samples(options.samples)
    lacking = "add samples to it, which a detector needs, and then " if lacks_samples else ""
    print(f"Wrote {recipe}. Next: {lacking}trt-pipeline run {shlex.quote(str(recipe))}")


def _stated(samples: Path | None, overrides: list[str], recipe: Path) -> dict[str, Any]:
    """The recipe's `samples` and `build` sections, as far as the command line gives them."""
    from trt_pipeline.inputs.registry import samples_key
    from trt_pipeline.recipe.document import Document
    from trt_pipeline.recipe.overrides import apply_override
    from trt_pipeline.starter.text import relative_path

    files = {samples_key(samples): relative_path(samples, recipe)} if samples else {}
    document = Document("init", {"samples": files, "build": {}})
    for assignment in overrides:
        if not assignment.startswith(("samples.", "build.")):
            raise InputError("init's --set is for keys under samples and build. Edit the recipe for the others.")
        apply_override(document, assignment)
    return dict(document.data)


def _require_free(recipe: Path, inputs: list[Path], *, force: bool) -> None:
    if recipe.is_dir() or (recipe.exists() and any(map(recipe.samefile, inputs))):
        raise InputError(f"{recipe} is not a recipe. Name a YAML file with -o.")
    if recipe.exists() and not force:
        raise InputError(f"{recipe} exists. Choose another name with -o, or replace it with --force.")


def _load(path: Path) -> tuple[Model, list[Path]]:
    """The model as the export stage will give it, and its files."""
    from trt_pipeline.export.companions import beside
    from trt_pipeline.export.stage import complete
    from trt_pipeline.graph.io import load_with_files

    model, files = load_with_files(path)
    complete(model, beside(path))
    return model, list(files)


def _export(kind: str, location: str | Path, keys: dict[str, object], bundle: Path) -> Model:
    """Through the pipeline, so that `run` finds the result in the cache."""
    from trt_pipeline.bundle.reader import open_bundle
    from trt_pipeline.graph.io import load_model
    from trt_pipeline.pipeline.job import StageFailed, graph_path
    from trt_pipeline.pipeline.run import run
    from trt_pipeline.recipe.model import Recipe

    named = location.absolute() if isinstance(location, Path) else location
    recipe = Recipe.model_validate({"source": {kind: {"model": str(named), **keys} if keys else named}})
    try:
        run(recipe, bundle, until="export")
    except StageFailed as error:  # whose message points to a bundle that is about to be deleted
        raise CheckFailed(str(open_bundle(error.bundle).manifest.stages["export"].reason)) from error
    return load_model(graph_path(bundle, "export"))
