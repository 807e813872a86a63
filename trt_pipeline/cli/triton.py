"""`triton`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from trt_pipeline.cli.options import AsJson


def triton(
    bundles: Annotated[
        list[Path], typer.Argument(metavar="BUNDLE...", help="One bundle, or one for each GPU architecture.")
    ],
    repository: Annotated[Path, typer.Option("-o", "--output", metavar="REPOSITORY", help="The model repository.")],
    name: Annotated[str | None, typer.Option(help="The model's name. [default: the bundle's]")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that were edited or are not ours.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a bundle into a Triton model repository."""
    from pydantic_core import to_jsonable_python

    from trt_pipeline.bundle.triton import write_triton_model

    model = write_triton_model(bundles, repository, name=name, force=force)
    if as_json:
        print(json.dumps(to_jsonable_python(model), indent=1))
    else:
        print(f"Model: {model.path}")
        if model.backend.name == "tensorrt":
            print(f"Serve it with a Triton that has {model.backend}:\n  {model.command}")
    for warning in model.warnings:
        print(f"warning: {warning}", file=sys.stderr)
