"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

Output = Annotated[Path | None, typer.Option("-o", "--output", metavar="DIR", help="The bundle. [default: out/<name>]")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help='A folder that "run" wrote.')]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key, as in surgery.nms.method=onnx."),
]
