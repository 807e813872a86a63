"""`init`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from trt_pipeline.errors import InputError


def init(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="RECIPE", help="The recipe. [default: <model>.yaml]")
    ] = None,
    samples: Annotated[
        Path | None, typer.Option("--samples", metavar="PATH", help="A folder of images, or an npz file.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a recipe that is already there.")] = False,
) -> None:
    """Write a commented recipe that fits a model."""
    from trt_pipeline.engine.backends import preferred_backend
    from trt_pipeline.graph.io import load_with_files
    from trt_pipeline.records.surgery import by_reason
    from trt_pipeline.starter.plan import plan_recipe
    from trt_pipeline.starter.text import recipe_text
    from trt_pipeline.storage import write_text

    loaded, files = load_with_files(model)
    recipe = output or Path(f"{model.stem}.yaml")
    if samples and not samples.exists():
        raise InputError(f"{samples} does not exist. Name a folder of images or an npz file.")
    if recipe.is_dir() or (recipe.exists() and any(map(recipe.samefile, [*files, *filter(None, [samples])]))):
        raise InputError(f"{recipe} is not a recipe. Name a YAML file with -o.")
    if recipe.exists() and not force:
        raise InputError(f"{recipe} exists. Choose another name with -o, or replace it with --force.")

    plan = plan_recipe(loaded, preferred_backend(), has_samples=bool(samples))
    write_text(recipe, recipe_text(plan, model, recipe, samples))
    for suggestion in plan.suggestions:
        if suggestion.why:
            print(f"{suggestion.name}{'' if suggestion.active else ' (left out)'}: {suggestion.why}")
    if plan.why_fp32:
        print(f"precision: fp32. {plan.why_fp32}")
    if plan.ranges.problem:
        print(f"warning: the model did not run on seeded inputs. {plan.ranges.problem}", file=sys.stderr)
    for line in by_reason(plan.unsupported):
        print(f"warning: the build will refuse {line}", file=sys.stderr)
    print(f"Wrote {recipe}. Next: trt-pipeline run {shlex.quote(str(recipe))}")
