"""`infer`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def infer(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE")],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE...", help="Photos, sound files, their folders, sentences, files of sentences, or an npz."
        ),
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(metavar="SENTENCE", help="A sentence, even if it looks like a file's name.")
    ] = None,
    text_pair: Annotated[
        list[str] | None, typer.Option(metavar="SENTENCE", help="The second text for each --text, or several for one.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="DIR", help="Draw on copies of the photos, and save masks and pictures."
        ),
    ] = None,
    max_tokens: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most tokens that a language model adds.")
    ] = 32,
    cpu: Annotated[bool, typer.Option("--cpu", help="Run the final graph on the CPU, even if there is a GPU.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Try a bundle on photos, sound, sentences or arrays."""
    import json

    from pydantic_core import to_jsonable_python

    from trt_pipeline.cli.display import showing_progress
    from trt_pipeline.inference import results
    from trt_pipeline.inputs.text.files import given_sentences
    from trt_pipeline.text import printable

    found = results(
        bundle,
        inputs or (),
        given_sentences(text or (), text_pair or ()),
        output=output,
        cpu=cpu,
        max_tokens=max_tokens,
    )
    if as_json:
        with showing_progress():
            listed = [result.to_json() for result in found]
        print(json.dumps({"results": to_jsonable_python(listed, inf_nan_mode="null")}))
        return
    for result in found:
        drawn = f" (drawn in {', '.join(map(str, result.files))})" if result.files else ""
        print(printable("\n  ".join([result.title + drawn, *result.lines()])))
