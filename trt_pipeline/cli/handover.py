"""`package`, `triton` and `deepstream`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from trt_pipeline.cli.options import AsJson

_Bundle = Annotated[Path, typer.Argument(metavar="BUNDLE", help="The folder that run wrote.")]
_Folder = Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")]
_Force = Annotated[bool, typer.Option("--force", help="Replace files that were edited or are not ours.")]


def package(bundle: _Bundle, output: _Folder, as_json: AsJson = False) -> None:
    """Copy only what a service loads, with no sample, graph, report or path."""
    from trt_pipeline.handover.package import write_package

    made = write_package(bundle, output)
    manifest = made.manifest
    print(manifest.model_dump_json(indent=1) if as_json else f"Package: {made.path} ({', '.join(manifest.files)})")
    if manifest.stages["verify"].status != "passed":
        print("warning: the engine has not been verified on a GPU, which takes the bundle.", file=sys.stderr)


def deepstream(bundle: _Bundle, output: _Folder, force: _Force = False, as_json: AsJson = False) -> None:
    """Write the configuration, labels, model and parser for DeepStream's nvinfer."""
    from pydantic_core import to_jsonable_python

    from trt_pipeline.cli.display import showing_progress
    from trt_pipeline.handover.deepstream.write import write_deepstream_model

    with showing_progress():
        model = write_deepstream_model(bundle, output, force=force)
    if as_json:
        print(json.dumps(to_jsonable_python(model), indent=1))
    else:
        print(f"Model: {model.path}, which gives {model.gives}.")
        if model.graph_changes:
            print(f"Unlike the bundle's graph, model.onnx {' and '.join(model.graph_changes)}. The two agree.")
        if model.no_plan_because:
            print(f"nvinfer builds the engine when it first starts. No plan is included: {model.no_plan_because}.")
        for difference in model.differences:
            print(f"nvinfer {difference}.")
        print(
            f"The cost of nvinfer's resize was not measured: {model.cost}."
            if isinstance(model.cost, str)
            else model.cost
        )
        print("Try it on the DeepStream host:", *model.commands, sep="\n  ")
    for warning in model.warnings:
        print(f"warning: {warning}", file=sys.stderr)


def triton(
    bundles: Annotated[
        list[Path], typer.Argument(metavar="BUNDLE...", help="One bundle, or one for each GPU architecture.")
    ],
    repository: Annotated[Path, typer.Option("-o", "--output", metavar="REPOSITORY", help="The model repository.")],
    name: Annotated[str | None, typer.Option(help="The model's name. [default: the bundle's]")] = None,
    force: _Force = False,
    as_json: AsJson = False,
) -> None:
    """Write a bundle into a Triton model repository."""
    from pydantic_core import to_jsonable_python

    from trt_pipeline.handover.triton import write_triton_model

    model = write_triton_model(bundles, repository, name=name, force=force)
    if as_json:
        print(json.dumps(to_jsonable_python(model), indent=1))
    else:
        print(f"Model: {model.path}")
        if model.backend.name == "tensorrt":
            print(f"Serve it with a Triton that has {model.backend}:\n  {model.command}")
    for warning in model.warnings:
        print(f"warning: {warning}", file=sys.stderr)
