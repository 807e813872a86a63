"""`compare`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from trt_pipeline.cli.options import AsJson
from trt_pipeline.errors import CheckFailed

Format = Annotated[Literal["text", "json", "markdown", "junit"], typer.Option("--format", help="What to print.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a threshold, as in plan_size=20%.")
]


def compare(
    baseline: Annotated[Path, typer.Argument(metavar="BASELINE", help="The bundle to measure against.")],
    candidate: Annotated[Path, typer.Argument(metavar="CANDIDATE", help="The bundle under test.")],
    settings: Settings = None,
    output_format: Format = "text",
    as_json: AsJson = False,
) -> None:
    """Exit 1 if a bundle is worse than its baseline, and say what changed."""
    from trt_pipeline.nightly import gate_formats, gates
    from trt_pipeline.nightly.options import Thresholds
    from trt_pipeline.recipe.document import Document
    from trt_pipeline.recipe.overrides import apply_override

    document = Document("--set", {})
    for assignment in settings or ():
        apply_override(document, assignment)
    report = gates.compare(baseline, candidate, document.validate(Thresholds, Path()))
    if as_json or output_format == "json":
        print(report.model_dump_json(indent=1))
    else:
        formats = {"text": gate_formats.as_text, "markdown": gate_formats.as_markdown, "junit": gate_formats.as_junit}
        print(formats[output_format](report))
    if report.verdict == "fail":
        raise typer.Exit(CheckFailed.exit_code)
