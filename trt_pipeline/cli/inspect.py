"""`inspect`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from trt_pipeline.cli.options import AsJson
from trt_pipeline.errors import InputError


def inspect(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="An ONNX model, a plan or a bundle.")],
    backend: Annotated[
        Literal["auto", "tensorrt", "rtx"], typer.Option(help="For a model, the backend whose refusals to list.")
    ] = "auto",
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="PLAN", help="For a plan, write it here with no prefix.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Describe a model, a plan or a bundle."""
    from trt_pipeline.bundle.plan_file import describe_plan, write_raw_plan
    from trt_pipeline.bundle.reader import MANIFEST, open_bundle
    from trt_pipeline.cli import describe

    if not path.exists():
        raise InputError(f"{path} does not exist. Name an ONNX model, a plan or a bundle's folder.")
    plan = describe_plan(path) if path.is_file() else None
    if output and not plan:
        raise InputError(f"-o writes out a raw plan, and {path} is not a plan.")
    if plan:
        if output:
            write_raw_plan(path, output)
        kind, facts, lines = "plan", plan.model_dump(mode="json"), describe.plan_lines(plan)
    elif path.is_dir() or path.name == MANIFEST:
        manifest = open_bundle(path).manifest
        kind = "package" if manifest.package else "bundle"
        facts, lines = manifest.model_dump(mode="json"), describe.bundle_lines(manifest)
    else:
        from trt_pipeline.engine.backends import assumed_backend
        from trt_pipeline.inspection import describe_model

        model = describe_model(path, assumed_backend(backend))
        kind, facts, lines = "model", model.model_dump(mode="json"), describe.model_lines(model)
    print(json.dumps({"kind": kind, **facts}, indent=1) if as_json else describe.table(lines))
