"""`trt-pipeline plugins`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

app = typer.Typer(help="Our TensorRT plugin library.", no_args_is_help=True)


@app.command()
def build(
    backend: Annotated[
        Literal["auto", "tensorrt", "rtx"],
        typer.Option(case_sensitive=False, help="The installed TensorRT that will load the library."),
    ] = "auto",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Copy the library to this file or into this folder.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Build even if the cache has a library.")] = False,
) -> None:
    """Build the plugin library, and print its path. Needs nvcc, CMake and TensorRT's headers, but no GPU."""
    from trt_pipeline.engine.backends import INSTALL_HINTS, preferred_backend
    from trt_pipeline.errors import HostError
    from trt_pipeline.plugin_library.headers import Release
    from trt_pipeline.plugin_library.library import build_library, copy_library

    installed = preferred_backend(backend)
    if installed is None and backend != "auto":
        raise HostError(f'the backend "{backend}" is not installed. {INSTALL_HINTS[backend]}')
    library = build_library(Release.parse(installed.name, installed.version) if installed else None, force=force)
    typer.echo(copy_library(library, output) if output else library)
