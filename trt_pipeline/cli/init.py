"""`init`."""

from __future__ import annotations

import shlex
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trt_pipeline.errors import InputError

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
            help="A folder of images, an npz file, or a file of sentences. FP16 needs them.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a recipe that is already there.")] = False,
) -> None:
    """Write a commented recipe that fits a model."""
    from trt_pipeline.engine.backends import preferred_backend
    from trt_pipeline.export.naming import named_source
    from trt_pipeline.export.options import SourceOptions
    from trt_pipeline.inputs.options import SampleOptions
    from trt_pipeline.records.surgery import by_reason
    from trt_pipeline.starter.plan import plan_recipe
    from trt_pipeline.starter.text import Source, recipe_text, samples_key
    from trt_pipeline.storage import write_text

    kind, location = named_source(model)
    local = kind == "onnx" and isinstance(location, Path)
    name = Path(location).stem if local else SourceOptions.model_validate({kind: location}).default_name
    recipe = output or Path(f"{name}.yaml")
    if samples and not samples.exists():
        raise InputError(f"{samples} does not exist. Name a folder of images, an npz file or a file of sentences.")
    options = SampleOptions.model_validate({samples_key(samples): samples}) if samples else None
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        loaded, files = _load(Path(location)) if local else (None, [])
        _require_free(recipe, [*files, *filter(None, [samples])], force=force)
        loaded = loaded or _export(kind, location, Path(scratch, "bundle"))
        plan = plan_recipe(loaded, preferred_backend(), samples=options)
    write_text(recipe, recipe_text(plan, Source(kind, location, loaded.metadata), recipe, samples))
    for suggestion in plan.suggestions:
        if suggestion.why:
            print(f"{suggestion.name}{'' if suggestion.active else ' (left out)'}: {suggestion.why}")
    if plan.why_fp32:
        print(f"precision: fp32. {plan.why_fp32}")
    if problem := plan.samples_problem:
        print(f"warning: the samples could not be used, so seeded values chose this recipe. {problem}", file=sys.stderr)
    if plan.ranges.problem:
        print(f"warning: the model did not run on seeded inputs. {plan.ranges.problem}", file=sys.stderr)
    for line in by_reason(plan.unsupported):
        print(f"warning: the build will refuse {line}", file=sys.stderr)
    print(f"Wrote {recipe}. Next: trt-pipeline run {shlex.quote(str(recipe))}")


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


def _export(kind: str, location: str | Path, bundle: Path) -> Model:
    """Through the pipeline, so that `run` finds the result in the cache."""
    from trt_pipeline.graph.io import load_model
    from trt_pipeline.pipeline.job import graph_path
    from trt_pipeline.pipeline.run import run
    from trt_pipeline.recipe.model import Recipe

    named = location.absolute() if isinstance(location, Path) else location
    run(Recipe.model_validate({"source": {kind: named}}), bundle, until="export")
    return load_model(graph_path(bundle, "export"))
