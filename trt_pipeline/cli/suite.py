"""`suite`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from trt_pipeline.cli.options import AsJson
from trt_pipeline.errors import CheckFailed

Folder = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="DIR", help="Bundles and reports. [default: out/<name>]")
]
Resume = Annotated[bool, typer.Option("--resume", help="Keep the verdicts of the last run in DIR, and run the rest.")]
Promote = Annotated[bool, typer.Option("--promote", help="Make each job that passed its own baseline.")]
Accept = Annotated[
    list[str] | None, typer.Option(metavar="JOB", help="Promote this job even if it regressed. Takes * and ?.")
]
Ray = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Build and run engines on this Ray cluster, or auto.")
]


def suite(
    file: Annotated[Path, typer.Argument(metavar="SUITE", help="A YAML suite file.")],
    output: Folder = None,
    resume: Resume = False,
    promote: Promote = False,
    accept: Accept = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Run many recipes and variants, and gate each against its baseline."""
    from trt_pipeline.nightly.markup import one_line
    from trt_pipeline.nightly.results import JobResult
    from trt_pipeline.nightly.suite import run_suite
    from trt_pipeline.nightly.suite_formats import as_text

    def show(job: JobResult) -> None:
        print(f"{job.status:<13}{one_line(job.name)}  {job.seconds:.0f} s  {one_line(job.reason)}", file=sys.stderr)

    with redirect_stdout(sys.stderr):  # Ray prints its notices on stdout
        result = run_suite(
            file, output, resume=resume, promote=promote, accept=accept or (), ray_address=ray, on_job=show
        )
    print(result.model_dump_json(indent=1) if as_json else as_text(result))
    if not result.passed:
        raise typer.Exit(CheckFailed.exit_code)
