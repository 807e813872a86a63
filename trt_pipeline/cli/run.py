"""`run` and `demo`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from trt_pipeline.cli.options import AsJson, Output, Overrides

DEMO_RECIPE = Path(__file__).parents[1] / "demo" / "recipe.yaml"

Until = Annotated[
    str | None,
    typer.Option(
        metavar="STAGE", help="Stop after export, surgery, precision, check (and evaluate), build, verify or bench."
    ),
]
RequireGpu = Annotated[bool, typer.Option("--require-gpu", help="Exit 3 rather than leave a GPU stage not_run.")]
Force = Annotated[bool, typer.Option("--force", help="Run every stage again, ignoring the cache.")]


def run(
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE", help="A YAML recipe.")],
    output: Output = None,
    until: Until = None,
    overrides: Overrides = None,
    require_gpu: RequireGpu = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Run a recipe, from the model to a checked engine."""
    from trt_pipeline.cli.display import show_run
    from trt_pipeline.pipeline.run import run as run_recipe

    options: dict[str, Any] = {"until": until, "overrides": overrides or (), "require_gpu": require_gpu, "force": force}
    show_run(lambda observer: run_recipe(recipe, output, observer=observer, **options), as_json)


def demo(
    output: Output = None,
    until: Until = None,
    overrides: Overrides = None,
    require_gpu: RequireGpu = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Run the embedded recipe on a small detector. Needs no network and no GPU."""
    run(DEMO_RECIPE, output, until, overrides, require_gpu, force, as_json)
