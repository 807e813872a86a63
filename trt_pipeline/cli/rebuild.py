"""`rebuild`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from trt_pipeline.cli.options import AsJson, BundlePath
from trt_pipeline.cli.run import RequireGpu


def rebuild(
    bundle: BundlePath,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="The new bundle. [default: BUNDLE itself]")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a build or bench key, as in build.backend=tensorrt."),
    ] = None,
    require_gpu: RequireGpu = False,
    force: Annotated[bool, typer.Option("--force", help="Build even if the cache has the plan.")] = False,
    as_json: AsJson = False,
) -> None:
    """Build a bundle's graph again for this host, then verify and bench it. Needs no model and no samples."""
    from trt_pipeline.cli.display import show_run
    from trt_pipeline.pipeline.rebuild import rebuild as rebuild_bundle

    options: dict[str, Any] = {"overrides": overrides or (), "require_gpu": require_gpu, "force": force}
    show_run(lambda observer: rebuild_bundle(bundle, output, observer=observer, **options), as_json)
