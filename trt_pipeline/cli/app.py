"""The commands."""

from __future__ import annotations

import gc
import io
import logging
import sys
from typing import Annotated

import typer

from trt_pipeline.cli import (
    bench,
    cache,
    compare,
    doctor,
    edit,
    handover,
    infer,
    init,
    inspect,
    oracle,
    plugins,
    rebuild,
    run,
    schema,
    suite,
    tune,
    verify,
)
from trt_pipeline.version import __version__

app = typer.Typer(
    help="Turn a trained model into a TensorRT engine, with the evidence that it is right.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    run.demo,
    run.run,
    init.init,
    tune.tune,
    inspect.inspect,
    edit.edit,
    oracle.oracle,
    infer.infer,
    verify.verify,
    bench.bench,
    rebuild.rebuild,
    compare.compare,
    suite.suite,
    handover.package,
    handover.triton,
    handover.deepstream,
    doctor.doctor,
    schema.schema,
):
    app.command()(command)
app.add_typer(plugins.app, name="plugins")
app.add_typer(cache.app, name="cache")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"trt-pipeline {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None: ...


def start() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII locale must not crash on a name with an accent
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    # A graph is thousands of objects, and by default each copy of one sets off several searches for cycles.
    gc.set_threshold(20_000)
    _show_log_messages()
    app(prog_name="trt-pipeline")


def _show_log_messages() -> None:
    """Ours say what a long wait is for. They go to whatever stderr is by then, so that a progress bar stays whole."""

    class ToStderr(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            print(record.getMessage(), file=sys.stderr)

    logger = logging.getLogger("trt_pipeline")
    logger.handlers, logger.propagate = [ToStderr()], False
    logger.setLevel(logging.INFO)
