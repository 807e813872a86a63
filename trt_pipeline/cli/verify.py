"""`verify`, and what it shares with `bench`."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

import typer

from trt_pipeline.cli.options import AsJson, BundlePath

if TYPE_CHECKING:
    from trt_pipeline.bundle.reader import Bundle
    from trt_pipeline.pipeline.job import Observer


def verify(bundle: BundlePath, as_json: AsJson = False) -> None:
    """Run a bundle's engine on this host's GPU, and compare it with the oracle."""
    from trt_pipeline.pipeline import on_gpu

    show_stage("verify", lambda observer: on_gpu.verify(bundle, observer=observer), as_json)


def show_stage(stage: str, work: Callable[[Observer], Bundle], as_json: bool) -> Bundle:
    """`show_run`, with a stage that cannot start shown as `not_run`, as `run` shows it."""
    from trt_pipeline.bundle.manifest import StageRecord
    from trt_pipeline.cli.display import show_run
    from trt_pipeline.pipeline.on_gpu import NotRun

    try:
        return show_run(work, as_json)
    except NotRun as error:
        stages = {stage: StageRecord(status="not_run", reason=str(error)).model_dump()}
        if as_json:
            print(json.dumps({"error": str(error), "exit_code": error.exit_code, "stages": stages}))
        else:
            print(f"Not run: {stage} ({str(error).rstrip('.')}). The bundle is unchanged.")
        raise typer.Exit(error.exit_code) from error
