"""`trt-pipeline plugins`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Our TensorRT plugin library.", no_args_is_help=True)


class BackendChoice(str, Enum):
    auto = "auto"
    tensorrt = "tensorrt"
    rtx = "rtx"


@app.command()
def build(
    backend: Annotated[
        BackendChoice, typer.Option(case_sensitive=False, help="The installed TensorRT that will load the library.")
    ] = BackendChoice.auto,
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

    installed = preferred_backend(backend.value)
    if installed is None and backend is not BackendChoice.auto:
        hint = INSTALL_HINTS["rtx" if backend is BackendChoice.rtx else "tensorrt"]
        raise HostError(f'the backend "{backend.value}" is not installed. {hint}')
    library = build_library(Release.parse(installed.name, installed.version) if installed else None, force=force)
    typer.echo(copy_library(library, output) if output else library)
