"""The commands, and the one place where errors become messages and exit codes."""

from __future__ import annotations

import errno
import io
import json
import logging
import signal
import sys
from typing import Annotated, NoReturn

import typer

from trt_pipeline.cli import (
    bench,
    cache,
    compare,
    doctor,
    edit,
    infer,
    init,
    inspect,
    oracle,
    plugins,
    rebuild,
    run,
    schema,
    suite,
    triton,
    verify,
)
from trt_pipeline.errors import HostError, InputError, PipelineError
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
    inspect.inspect,
    edit.edit,
    oracle.oracle,
    infer.infer,
    verify.verify,
    bench.bench,
    rebuild.rebuild,
    compare.compare,
    suite.suite,
    triton.triton,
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


def main() -> None:
    # A scheduler's SIGTERM cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII locale must not crash on a name with an accent
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    _show_log_messages()
    try:
        app(prog_name="trt-pipeline")
    except PipelineError as error:
        _fail(error)
    except MemoryError:
        _fail(HostError("this host ran out of memory. Lower the largest shape, or use a larger host."))
    except OSError as error:
        _fail(_explain(error))


def _show_log_messages() -> None:
    """Ours say what a long wait is for. They go to whatever stderr is by then, so that a progress bar stays whole."""

    class ToStderr(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            print(record.getMessage(), file=sys.stderr)

    logger = logging.getLogger("trt_pipeline")
    logger.handlers, logger.propagate = [ToStderr()], False
    logger.setLevel(logging.INFO)


def _explain(error: OSError) -> PipelineError:
    what = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return HostError(f'{what}. Free some space; "trt-pipeline cache trim" gives back what the cache holds.')
    wrong_path = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP)
    return InputError(f"{what}. Check the path.") if error.errno in wrong_path else HostError(f"{what}.")


def _fail(error: PipelineError) -> NoReturn:
    print("error: " + str(error).replace("\n", "\n       "), file=sys.stderr)
    if "--json" in sys.argv and not getattr(error, "bundle", None):  # a failed stage has printed its manifest
        print(json.dumps({"error": str(error), "exit_code": error.exit_code}))
    sys.exit(error.exit_code)
