"""`tune`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trt_pipeline.cli.options import AsJson, Overrides
from trt_pipeline.errors import InputError

if TYPE_CHECKING:
    from trt_pipeline.bundle.reader import Bundle
    from trt_pipeline.records.tuning import Candidate


def tune(
    source: Annotated[Path, typer.Argument(metavar="RECIPE|BUNDLE", help="A recipe, or a bundle to finish tuning.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="[default: out/<name>, or BUNDLE itself]")
    ] = None,
    goal: Annotated[str | None, typer.Option(metavar="latency|throughput", help="[default: latency]")] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="The batch size to be fast at.")] = None,
    latency_budget: Annotated[float | None, typer.Option(metavar="MS", help="The most that the p99 may be.")] = None,
    time_limit: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 90s, 30m or 2h.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Find the fastest engine that is still right."""
    from rich.text import Text

    from trt_pipeline.cli.display import showing_progress
    from trt_pipeline.nightly.suite_file import seconds_in
    from trt_pipeline.tuning.run import tune as search

    try:
        seconds = None if time_limit is None else seconds_in(time_limit)
    except ValueError as error:
        raise InputError(f"--time-limit: {error}.") from error
    with showing_progress() as display:
        bundle = search(
            source,
            output,
            goal=goal and goal.lower(),
            batch=batch,
            latency_budget_ms=latency_budget,
            time_limit=seconds,
            overrides=overrides or (),
            observer=display,
            on_candidate=lambda candidate: display.console.print(Text(_line(candidate))),
        )
    for warning in bundle.manifest.warnings:
        display.console.print(Text.assemble(("warning: ", "yellow"), warning))
    print(bundle.manifest.model_dump_json(indent=1) if as_json else _verdict(bundle))


def _line(candidate: Candidate) -> str:
    from trt_pipeline.nightly.markup import one_line
    from trt_pipeline.text import counted, format_bytes

    detail = one_line(candidate.reason)[:200]
    if not detail and (timing := candidate.timing):
        detail = f"{timing.milliseconds:.3g} ms at batch {timing.batch}, {timing.ratio:.2f} of the base's time"
    elif not detail and candidate.kernels is not None:
        moved = f", {format_bytes(candidate.bytes_moved)} moved" if candidate.bytes_moved else ""
        detail = counted(candidate.kernels, "kernel") + moved
    return f"{one_line(candidate.name):<26}{candidate.status:<9}{detail}"


def _verdict(bundle: Bundle) -> str:
    tuning = bundle.manifest.tuning
    assert tuning
    lines = [f"Bundle: {bundle.path}", tuning.summary]
    if any(one.status in ("not_run", "timeout") for one in tuning.candidates):
        lines.append("Some candidates were not finished. Run the same command again to go on with them.")
    if tuning.winner is None:
        command = shlex.join(["trt-pipeline", "tune", str(bundle.path)])
        lines.append(f'To time them, copy the bundle to a GPU host and run "{command}".')
    return "\n".join(lines)
